"""The same values at other strides."""

from __future__ import annotations

from .calls import Call, Input

LAYOUTS = {
    "transposed": "{}.mT.contiguous().mT",
    "strided": "{}.repeat_interleave(2, -1)[..., ::2]",
    "contiguous": "{}",
}


def suits(layout: str, item: Input) -> bool:
    """Whether the layout is another than the input has."""
    if layout == "contiguous":
        return "strided" in item.layout
    shape = item.shape
    if layout == "transposed":
        return len(shape) > 1 and min(shape[-2:]) > 1
    return bool(shape) and shape[-1] > 1


def laid_out(call: Call, layout: str, *names: str) -> Call:
    """With the arguments named, or all, in a layout where it suits them."""

    def change(item: Input) -> Input:
        if not suits(layout, item):
            return item
        inner = "{}" if layout == "contiguous" else item.layout
        return item._replace(layout=LAYOUTS[layout].format(inner))

    return call.changed(change, *names)

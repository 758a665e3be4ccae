"""Look for signs that a guess is invalid, though the op accepts it."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from ...messages import Choice, Journal
from ...protocol import NotExercisedError
from .. import compare, fakes
from ..calls import Call, Input, Result
from ..operators import has_fake
from ..reference_result import ReferenceResult

# Elements on each side of an input. It keeps the input as aligned as a new tensor is.
MARGIN = 512
# Guesses are small, so a larger output has taken some of their values for sizes.
MOST_ELEMENTS = 1 << 20


class Objection(NamedTuple):
    """What is amiss. A guess that `is_usable` stays in bounds, so the op may be at fault."""

    text: str
    is_usable: bool = False


class Fenced:
    """A call whose tensors lie in the middle of larger buffers, which are filled with `filler`."""

    def __init__(self, call: Call, device: str, filler: int) -> None:
        self.call, self.device, self.filler = call, device, filler
        self.buffers: list[Any] = []
        self.values = call.build_with(self._fence, device)

    def _fence(self, item: Input) -> Any:
        if item.layout != "{}":  # an `out`, which has a buffer of its own
            return item.build(self.device)
        value = item.value
        buffer = torch.full([value.numel() + 2 * MARGIN], self.filler, dtype=value.dtype)
        buffer[MARGIN:-MARGIN] = value.flatten()
        self.buffers.append(buffer.to(self.device))
        return self.buffers[-1][MARGIN:-MARGIN].view(value.shape)

    def run(self, choice: Choice) -> Result:
        return self.call.run(self.device, self.values, Journal(choice=choice))

    @property
    def is_breached(self) -> bool:
        margins = (x.cpu().float() if x.itemsize == 1 else x.cpu() for x in self.buffers)
        return any((torch.cat([x[:MARGIN], x[-MARGIN:]]) != self.filler).any() for x in margins)


def objection_to(call: Call, device: str, choice: Choice) -> Objection | None:
    """Raises the op's refusal, if it refuses."""
    first = Fenced(call, device, 0)
    outputs = first.run(choice).outputs
    if first.is_breached:
        return Objection("it writes outside the tensors that it is given")
    if any(x.numel() > MOST_ELEMENTS for x in outputs if compare.is_dense(x)):
        return Objection("its output is vast")
    second = Fenced(call, device, 1)
    others = second.run(choice).outputs
    base = ReferenceResult(call, device, Journal(choice=choice))
    moved = (
        is_stable and compare.difference(other, output, base.tolerance(output))
        for other, output, is_stable in zip(others, outputs, base.stable)
    )
    if second.is_breached or any(moved):
        return Objection("it reaches outside the tensors that it is given")
    if any(base.unwritten):
        return Objection("it leaves its output unwritten", is_usable=True)
    tensors = list(filter(compare.is_dense, outputs))
    if tensors and not any(tensor.numel() for tensor in tensors):
        return Objection("its output is empty", is_usable=True)
    if any(
        compare.widen(x).isnan().any()
        for x in base.outputs
        if compare.is_inexact(x) and not x.is_meta
    ):
        return Objection("its output is NaN", is_usable=True)
    if has_fake(call.name) and not call.name.startswith("aten::"):
        try:
            traced = fakes.trace(call, device, Journal(choice=choice, preparing=True))
        except NotExercisedError as refusal:
            return Objection(str(refusal), is_usable=True)
        if any(fakes.shape_difference(*pair) for pair in zip(traced.outputs, outputs)):
            return Objection("its fake kernel expects another shape", is_usable=True)
    return None

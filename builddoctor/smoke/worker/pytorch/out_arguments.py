"""An `out` argument may be refused, but if it is accepted it must end up right."""

from __future__ import annotations

from typing import Any

import torch

from ..messages import Variation
from ..outcomes import Compared, NotExercised, Outcome
from ..protocol import FaultError, RefusedError
from . import compare
from .calls import Call, Input, find_op, padded, variable
from .operators import functional_form
from .reference_result import ReferenceResult, close_enough
from .schemas import is_out

FILL = 7


def _out_names(schema: Any) -> list[str]:
    return [item.name for item in schema.arguments if is_out(item)]


def _functional(call: Call, name: str) -> Call:
    outs = _out_names(call.schema)
    return Call(name, {key: value for key, value in call.arguments.items() if key not in outs})


def completed(op: str, call: Call, home: str) -> Call:
    """Give `op` the inputs of a call to its functional form, and `out`s of the right size."""
    if call.name == op:
        return call
    outputs = call.run(home).outputs
    outs = {
        name: padded(tuple(output.shape), compare.name_of(output.dtype))
        for name, output in zip(_out_names(find_op(op)._schema), outputs)
        if compare.is_dense(output)
    }
    return Call(op, {**call.arguments, **outs})


def _follows_convention(call: Call, name: str) -> bool:
    """Whether it is torch's kind of `out`, and not an accumulator or a buffer."""
    argument = next(item for item in call.schema.arguments if item.name == name)
    return bool(argument.kwarg_only or call.name.endswith(("_out", ".out")))


def plan(call: Call) -> list[Variation]:
    cases = []
    for name in _out_names(call.schema):
        if isinstance(call.arguments.get(name), Input):
            kinds = ["too small", "empty", "dtype"]
            if _follows_convention(call, name):
                kinds = ["contents", *kinds, "too large"]
            cases += [Variation("out", name, kind) for kind in kinds]
    return cases


def _replacement(kind: str, right: Any) -> Input:
    shape, dtype = tuple(right.shape), compare.name_of(right.dtype)
    if kind == "contents":
        return padded(shape, dtype, FILL)
    if kind == "dtype":
        return padded(shape, "float32" if dtype == "float64" else "float64")
    if kind == "empty":
        return Input.of(f"torch.empty(0, dtype={right.dtype})")
    if kind == "too large":
        return padded((right.numel() + 3,), dtype)
    # Room for the whole result, so that an overrun can be seen and does no harm.
    return padded(shape, dtype, FILL)._replace(layout="{}[:1]")


def check(base: ReferenceResult, name: str, kind: str) -> Outcome:
    device = base.device
    index = [label for label, _ in base.result.labels].index(f"`{name}`")
    want = base.outputs[index]
    if not compare.is_dense(want) or (kind == "too small" and want.numel() < 2):
        return NotExercised("its `out` cannot be varied so")
    call = base.call.changed(lambda _: _replacement(kind, want), name)
    values = call.build(device)
    buffer = values[name]._base
    result = call.run(device, values)
    if fault := _what_is_wrong(base, name, kind, index, result.outputs[index], buffer):
        check = close_enough(base.tolerance(want))
        raise base.fault("out", fault, index, result, check)
    if kind == "contents":
        _require_functional_result(base, name, index)
    return Compared()


def _what_is_wrong(
    base: ReferenceResult, name: str, kind: str, index: int, got: Any, buffer: Any
) -> str | None:
    want = base.outputs[index]
    kept_small = kind == "too small" and got.numel() == 1
    if kept_small and (buffer.cpu()[1:] != torch.tensor(FILL).to(got.dtype)).any():
        return "writes past the end of {} when that is too small, and does not resize it"
    if kind in ("too small", "empty", "too large") and not _follows_convention(base.call, name):
        return None
    if got.shape != want.shape:
        shapes = f"shape {list(got.shape)} for a result of shape {list(want.shape)}"
        return f"neither resizes nor refuses {{}} when that is {kind}: it keeps {shapes}"
    if not base.stable[index]:
        return None
    how = compare.difference(got, want, base.tolerance(want), dtypes=False)
    if how and kind == "contents":
        return f"does not overwrite {{}}: filled with {FILL} beforehand, it {how}"
    given = f"has dtype {compare.name_of(got.dtype)}" if kind == "dtype" else f"is {kind}"
    return how and f"gives a wrong result when {{}} {given}: it {how}"


def _require_functional_result(base: ReferenceResult, name: str, index: int) -> None:
    other = functional_form(base.call.name)
    if other is None or not base.stable[index]:
        return
    try:
        functional = ReferenceResult(_functional(base.call, other), base.device)
    except RefusedError:
        return
    position = _out_names(base.call.schema).index(name)
    want, tolerance = functional.outputs[position], base.tolerance(base.outputs[index])
    how = compare.difference(base.outputs[index], want, tolerance, dtypes=False)
    if how and functional.stable[position]:
        lines = [functional.result.code, f"want = {functional.result.labels[position][1]}"]
        lines += [base.result.code, f"got = {variable(name)}", close_enough(tolerance)]
        text = f"disagrees with {other}: `{name}` {how}"
        raise FaultError("out", text, "\n".join(lines), output=f"`{name}`")

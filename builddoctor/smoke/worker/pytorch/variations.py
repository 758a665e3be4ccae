"""Vary one thing in a call at a time, and judge what happens."""

from __future__ import annotations

import functools
import json
import re
from typing import Any

import torch

from ..protocol import FaultError, NotExercisedError
from . import compare, errors, out_arguments
from .calls import Call, Input, RefusedError, inputs_in, is_written, variable
from .guessing import is_out, space_of
from .reference_result import ReferenceResult, close_enough

# A recorded call's file, or the choice that a search ended with.
Sample = dict[str, Any]
DTYPES = ("float64", "float16", "bfloat16", "int32", "int64", "uint8", "bool", "complex64")
LAYOUTS = {
    "transposed": "{}.mT.contiguous().mT",
    "strided": "{}.repeat_interleave(2, -1)[..., ::2]",
    "contiguous": "{}",
}
# Against the result in another dtype, only an error of this share of the whole counts.
GROSS = {"float64": 0.02, "float16": 0.3, "bfloat16": 0.3}
ALLOCATES = re.compile(r"empty|alloc|workspace|(?:^|_|::)new_")


def call_for(op: str, sample: Sample) -> Call:
    if "choice" in sample:
        call = space_of(sample.get("of", op)).call(sample["choice"])
    else:
        from .recording import read

        call = read(sample["file"])
    return out_arguments.completed(op, call, sample)


@functools.lru_cache(maxsize=4)
def _baseline(op: str, sample: str, device: str) -> ReferenceResult:
    return ReferenceResult(call_for(op, json.loads(sample)), device)


def plan(op: str, sample: Sample, device: str) -> list[list[str]]:
    """Each variation, as the name of its check and that check's parameters."""
    if device == "meta":
        return [["meta"]]
    call = call_for(op, sample)
    cases = [["plain"], ["mutation"], ["uninitialised"]]
    if not call.inputs:
        return cases[:1]
    cases += [["device"]] if device != "cpu" and sample["on_cpu"] else []
    cases += [["dtype", dtype] for dtype in DTYPES if getattr(torch, dtype) != _main_dtype(call)]
    for name, value in call.arguments.items():
        for layout in LAYOUTS if any(inputs_in(value)) else ():
            if any(_suits(layout, item) for item in inputs_in(value)):
                cases.append(["strides", name, layout])
    return [*cases, *out_arguments.plan(call), ["empty"]]


def run(op: str, sample: Sample, device: str, variation: list[str], universal: bool) -> None:
    kind, *parameters = variation
    key = json.dumps(sample)
    if kind == "meta":
        _meta(call_for(op, sample), sample, universal)
    elif kind == "plain":
        _plain(call_for(op, sample), device, universal, is_valid=sample["on_cpu"])
    elif kind == "device":
        reference = _baseline(op, key, "cpu")
        result = reference.call.run(device)
        reference.require_same(reference.call, device, result, "result", "disagrees with cpu: {}")
    elif kind == "out":
        out_arguments.check(_baseline(op, key, device), *parameters)
    elif kind == "dtype":
        _dtype(_baseline(op, key, device), *parameters, on_cpu=sample["on_cpu"])
    else:
        CHECKS[kind](_baseline(op, key, device), *parameters)


def _plain(call: Call, device: str, universal: bool, *, is_valid: bool = False) -> Any:
    try:
        return call.run(device)
    except RefusedError as refusal:
        # An assertion is no clean refusal, but it shows a false claim only on valid input.
        asserted = is_valid and "INTERNAL ASSERT FAILED" in str(refusal)
        if (
            universal
            and device != "cpu"
            and (asserted or errors.WRONG_BACKEND.search(str(refusal)))
        ):
            raise FaultError("claim", f"fails with {refusal}", call.code(device)) from refusal
        raise


def meta_without_sample(op: str, universal: bool, avoid: list[list[int]]) -> None:
    """A kernel that reads a meta tensor's data does so whether or not the data is valid."""
    space, reason = space_of(op), "each guess crashed"
    for choice in space.uniform():
        if choice not in avoid:
            try:
                _plain(space.call(choice), "meta", universal)
            except RefusedError as refusal:
                reason = str(refusal)
            else:
                reason = "there is no real result to compare with"
    raise NotExercisedError(reason)


def _meta(call: Call, sample: Sample, universal: bool) -> None:
    result = _plain(call, "meta", universal, is_valid=True)
    real = _baseline(call.name, json.dumps(sample), sample["home"])
    if len(result.outputs) != len(real.outputs):
        real.require_same(call, "meta", result, "result", "is wrong on meta: {}")
    for index, (got, want) in enumerate(zip(result.outputs, real.result.outputs)):
        if how := compare.form_difference(got, want) or compare.stride_difference(got, want):
            text = f"disagrees with {real.device}: {{}} {how}"
            check = "assert (got.shape, got.dtype, got.stride()) == "
            check += "(want.shape, want.dtype, want.stride())"
            raise real.fault("result", text, index, call, "meta", check)


def _mutation(base: ReferenceResult) -> None:
    call, device = base.call, base.device
    before = call.build(device)
    for argument in call.schema.arguments:
        if is_written(argument) or argument.name not in before:
            continue
        old, new = (
            compare.flatten(side[argument.name]) for side in (before, base.result.arguments)
        )
        for how in filter(None, (compare.difference(*pair, 0) for pair in zip(new, old))):
            name = variable(argument.name)
            lines = [*call.setup_code(device), f"before = copy.deepcopy({name})"]
            lines += [call.call_code(device), f"torch.testing.assert_close({name}, before)"]
            text = f"changes `{argument.name}`, which its schema does not mark as written: it {how}"
            raise FaultError("mutation", text, "\n".join(lines), argument=argument.name)


def _uninitialised(base: ReferenceResult) -> None:
    for index, count in enumerate(base.unwritten):
        if count and not (
            ALLOCATES.search(base.call.name) and count == base.outputs[index].numel()
        ):
            (label, expression), output = base.result.labels[index], base.outputs[index]
            mark = f"{expression}.isnan()"
            if not compare.is_inexact(output):
                top = True if output.dtype == torch.bool else torch.iinfo(output.dtype).max
                mark = f"({expression} == {top})"
            lines = [
                "torch.use_deterministic_algorithms(True, warn_only=True)  # marks new memory",
                base.call.code(base.device),
                f"assert not {mark}.any()",
            ]
            text = f"leaves {count:,} of the {output.numel():,} elements of {label} uninitialised"
            raise FaultError("result", text, "\n".join(lines), output=label)


def _main_dtype(call: Call) -> Any:
    values = [item.value for item in call.inputs]
    return next(filter(compare.is_inexact, values), values[0]).dtype


def _cast(call: Call, *dtypes: Any) -> Call:
    main = _main_dtype(call)
    steps = "".join(f".to({dtype})" for dtype in dtypes)
    return call.changed(
        lambda item: item._replace(cast=item.cast + steps) if item.value.dtype == main else item
    )


def _dtype(base: ReferenceResult, name: str, *, on_cpu: bool) -> None:
    dtype, main = getattr(torch, name), _main_dtype(base.call)
    call = _cast(base.call, dtype)
    try:
        result = call.run(base.device)
    except RefusedError:
        return
    if name in GROSS and main.is_floating_point:
        reference = ReferenceResult(_cast(base.call, dtype, main), base.device)
    elif name in ("int32", "complex64") and base.device != "cpu" and on_cpu:
        reference = ReferenceResult(call, "cpu")
    else:
        return
    for index, (got, want) in enumerate(zip(result.outputs, reference.outputs)):
        # Indices and other derived outputs may rightly move when the input is rounded.
        if not (compare.is_dense(got) and got.dtype == dtype and reference.stable[index]):
            continue
        tolerance = GROSS.get(name, reference.tolerance(want))
        if _is_grossly_wrong(got, want, tolerance):
            how = compare.difference(got, want, tolerance / 2, dtypes=False)
            against = compare.name_of(main) if name in GROSS else "cpu"
            text = f"in {name} disagrees with {against}: {{}} {how}"
            check = close_enough(tolerance / 2, ", check_dtype=False")
            doubtful = dtype.itemsize < 4
            raise reference.fault(
                "result", text, index, call, base.device, check, doubtful=doubtful
            )


def _is_grossly_wrong(got: Any, want: Any, tolerance: float) -> bool:
    if not compare.is_dense(want) or got.shape != want.shape:
        return False
    got, want = (compare.widen(tensor).to(torch.complex128) for tensor in (got, want))
    usable = got.isfinite() & want.isfinite()  # a narrow dtype may overflow
    error, size = (got - want)[usable].abs().sum(), want[usable].abs().sum()
    return bool(error > tolerance * size + 1e-3 * usable.sum())


def _suits(layout: str, item: Input) -> bool:
    shape = item.build("cpu").shape
    if layout == "contiguous":
        return "strided" in item.layout
    if layout == "transposed":
        return len(shape) > 1 and min(shape[-2:]) > 1
    return bool(shape) and shape[-1] > 1


def _strides(base: ReferenceResult, name: str, layout: str) -> None:
    def change(item: Input) -> Input:
        if not _suits(layout, item):
            return item
        inner = "{}" if layout == "contiguous" else item.layout
        return item._replace(layout=LAYOUTS[layout].format(inner))

    call = base.call.changed(change, name)
    try:
        result = call.run(base.device)
    except RefusedError:
        return
    # A view may rightly depend on the layout.
    if not any(item.alias_info and not is_written(item) for item in call.schema.returns):
        argument = next(item for item in call.schema.arguments if item.name == name)
        topic = "out" if is_out(argument) else "result"
        text = f"ignores strides: when `{name}` is {layout}, {{}}"
        # A private op's indices are its own forward pass's, whose layout it may rely on.
        indices = not any(compare.is_inexact(x.value) for x in inputs_in(call.arguments[name]))
        doubtful = indices and "::_" in call.name
        base.require_same(call, base.device, result, topic, text, doubtful=doubtful)


def _empty(base: ReferenceResult) -> None:
    shapes = [item.build("cpu").shape for item in base.call.inputs]
    length = next((shape[0] for shape in shapes if shape), None)

    def change(item: Input) -> Input:
        if item.build("cpu").shape[:1] != (length,):
            return item
        # A copy, since a view would still point at memory.
        return item._replace(layout=f"{item.layout}[:0].clone()")

    if not length:
        raise NotExercisedError("it has no input to empty")
    try:
        base.call.changed(change).run(base.device)
    except RefusedError:
        return


CHECKS: dict[str, Any] = {
    "mutation": _mutation,
    "uninitialised": _uninitialised,
    "strides": _strides,
    "empty": _empty,
}

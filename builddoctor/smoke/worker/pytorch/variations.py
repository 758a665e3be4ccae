"""Vary one thing in a call at a time, and judge what happens."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

import torch

from ..messages import ListVariations, OpCase, Sample, Variation
from ..outcomes import Aspect, NotExercised, Outcome, Refused
from ..protocol import FaultError, RefusedError, handles
from . import compare, errors, out_arguments, sharding
from .calls import Call, DeviceFailureError, Input, inputs_in, is_written, variable
from .guessing import is_out, space_of
from .reference_result import ReferenceResult, close_enough

DTYPES = ("float64", "float16", "bfloat16", "int32", "int64", "uint8", "bool", "complex64")
LAYOUTS = {
    "transposed": "{}.mT.contiguous().mT",
    "strided": "{}.repeat_interleave(2, -1)[..., ::2]",
    "contiguous": "{}",
}
# Against the result in another dtype, only an error of this share of the whole counts.
GROSS = {"float64": 0.02, "float16": 0.3, "bfloat16": 0.3}
ALLOCATES = re.compile(r"empty|alloc|workspace|(?:^|_|::)new_")
NO_REFERENCE = NotExercised("it runs, but there is no result to compare with", ran=True)


def call_for(op: str, sample: Sample) -> Call:
    if sample.file:
        from .recording import read

        call = read(sample.file)
    else:
        call = space_of(sample.op).call(sample.choice)
    return out_arguments.completed(op, call, sample.home)


@functools.lru_cache(maxsize=4)
def _reference(op: str, sample: Sample, device: str) -> ReferenceResult:
    return ReferenceResult(call_for(op, sample), device)


@handles(ListVariations)
def plan(request: ListVariations) -> tuple[Variation, ...]:
    if request.device == "meta":
        return (Variation("meta"),)
    call = call_for(request.op, request.sample)
    if request.device is None:
        return tuple(sharding.plan(call))
    if not call.inputs:
        return (Variation("plain"),)
    cases = [Variation("plain"), Variation("mutation"), Variation("uninitialised")]
    cases += [Variation("device")] if request.device != "cpu" == request.sample.home else []
    if request.device != "cpu" and torch._C._dispatch_has_kernel_for_dispatch_key(
        call.name, "Meta"
    ):
        cases.append(Variation("placement"))
    others = (dtype for dtype in DTYPES if getattr(torch, dtype) != _main_dtype(call))
    cases += (Variation("dtype", "", dtype) for dtype in others)
    for name, value in call.arguments.items():
        suiting = (x for x in LAYOUTS if any(_suits(x, item) for item in inputs_in(value)))
        cases += (Variation("strides", name, layout) for layout in suiting)
    return (*cases, *out_arguments.plan(call), Variation("empty"))


@handles(OpCase)
def run(case: OpCase) -> Outcome:
    try:
        return _run(case)
    except DeviceFailureError as failure:
        # A kernel has no other way to refuse the values that it is given.
        if failure.is_assert and not _is_valid(failure.call, case):
            return Refused(f"it {failure.outcome.text}")
        raise


def _is_valid(call: Call, case: OpCase) -> bool:
    """Whether the call holds the values that were recorded, or the CPU accepts it."""
    if case.sample and case.sample.file and case.variation.kind not in ("dtype", "empty", "out"):
        return True
    try:
        call.run("cpu")
    except RefusedError:
        return False
    return True


def _run(case: OpCase) -> Outcome:
    op, sample, device, varied = case.op, case.sample, case.device, case.variation
    if sample is None:
        return _meta_without_sample(case)
    if varied.kind == "meta":
        return _meta(call_for(op, sample), sample, case.universal)
    if varied.kind == "plain":
        _plain(call_for(op, sample), device, case.universal, is_valid=sample.home == "cpu")
        return NO_REFERENCE
    base = _reference(op, sample, "cpu" if varied.kind == "device" else device)
    # A launch that fails in a statically linked runtime shows only so.
    if base.device != "cpu" and varied.kind != "empty" and base.does_nothing:
        return NotExercised("it changes none of the arguments that it is to write")
    checks: dict[str, Callable[[], Outcome]] = {
        "device": lambda: base.require_same_on(_reference(op, sample, device)),
        "placement": lambda: _placement(base),
        "mutation": lambda: _mutation(base),
        "uninitialised": lambda: _uninitialised(base),
        "dtype": lambda: _dtype(base, varied.value, on_cpu=sample.home == "cpu"),
        "strides": lambda: _strides(base, varied.argument, varied.value),
        "out": lambda: out_arguments.check(base, varied.argument, varied.value),
        "empty": lambda: _empty(base),
        "sharding": lambda: sharding.check(base, varied),
    }
    return checks[varied.kind]()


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


def _meta_without_sample(case: OpCase) -> Outcome:
    """Try guesses on meta: a kernel that reads data does so, valid or not."""
    space, reason = space_of(case.op), "each guess crashed"
    for choice in space.uniform():
        if choice not in case.avoid:
            try:
                _plain(space.call(choice), "meta", case.universal)
            except RefusedError as refusal:
                reason = str(refusal)
            else:
                reason = "there is no real result to compare with"
    return NotExercised(reason)


def _meta(call: Call, sample: Sample, universal: bool) -> Outcome:
    result = _plain(call, "meta", universal, is_valid=True)
    real = _reference(call.name, sample, sample.home)
    if len(result.outputs) != len(real.outputs):
        real.require_same(result, "result", "is wrong on meta: {}")
    for index, (got, want) in enumerate(zip(result.outputs, real.result.outputs)):
        if how := compare.form_difference(got, want) or compare.stride_difference(got, want):
            text = f"disagrees with {real.device}: {{}} {how}"
            check = "assert (got.shape, got.dtype, got.stride()) == "
            check += "(want.shape, want.dtype, want.stride())"
            raise real.fault("result", text, index, result, check)
    return compare.outcome(*filter(compare.is_dense, result.outputs))


def _placement(base: ReferenceResult) -> Outcome:
    """On meta, an output that is meta too stands for one on its input's device."""
    promised, kind = base.call.run("meta"), base.device.partition(":")[0]
    compared = []
    for index, (got, want) in enumerate(zip(base.result.outputs, promised.outputs)):
        if not (compare.is_dense(got) and compare.is_dense(want)):
            continue
        expected = kind if want.is_meta else want.device.type
        if got.device.type != expected:
            label, expression = base.result.labels[index]
            text = f"puts {label} on {got.device.type}, where its fake kernel says {expected}"
            code = f"{base.result.code}\nassert {expression}.device.type == {expected!r}"
            raise FaultError("result", text, code, output=label)
        compared.append(got)
    return compare.outcome(*compared)


def _mutation(base: ReferenceResult) -> Outcome:
    call, device = base.call, base.device
    before, compared = call.build(device), list[Any]()
    for argument in call.schema.arguments:
        if is_written(argument) or argument.name not in before:
            continue
        old, new = (
            compare.flatten(side[argument.name]) for side in (before, base.result.arguments)
        )
        compared += filter(compare.is_dense, old)
        for how in filter(None, (compare.difference(*pair, 0) for pair in zip(new, old))):
            name = variable(argument.name)
            lines = [*call.setup_code(device), f"before = copy.deepcopy({name})"]
            lines += [call.call_code(device), f"torch.testing.assert_close({name}, before)"]
            text = f"changes `{argument.name}`, which its schema does not mark as written: it {how}"
            raise FaultError("mutation", text, "\n".join(lines), argument=argument.name)
    return compare.outcome(*compared)


def _uninitialised(base: ReferenceResult) -> Outcome:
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
                base.result.code,
                f"assert not {mark}.any()",
            ]
            text = f"leaves {count:,} of the {output.numel():,} elements of {label} uninitialised"
            raise FaultError("result", text, "\n".join(lines), output=label)
    return compare.outcome(*(() if base.random else filter(compare.is_dense, base.outputs)))


def _main_dtype(call: Call) -> Any:
    values = [item.value for item in call.inputs]
    return next(filter(compare.is_inexact, values), values[0]).dtype


def _cast(call: Call, *dtypes: Any) -> Call:
    main = _main_dtype(call)
    steps = "".join(f".to({dtype})" for dtype in dtypes)
    return call.changed(
        lambda item: item._replace(cast=item.cast + steps) if item.value.dtype == main else item
    )


def _dtype(base: ReferenceResult, name: str, *, on_cpu: bool) -> Outcome:
    dtype, main = getattr(torch, name), _main_dtype(base.call)
    call = _cast(base.call, dtype)
    result = call.run(base.device)
    if name in GROSS and main.is_floating_point:
        reference = ReferenceResult(_cast(base.call, dtype, main), base.device)
    elif name in ("int32", "complex64") and base.device != "cpu" and on_cpu:
        reference = ReferenceResult(call, "cpu")
    else:
        return NO_REFERENCE
    compared = []
    for index, (got, want) in enumerate(zip(result.outputs, reference.outputs)):
        # Indices and other derived outputs may rightly move when the input is rounded.
        if not (compare.is_dense(got) and got.dtype == dtype and reference.stable[index]):
            continue
        compared.append(want)
        tolerance = GROSS.get(name, reference.tolerance(want))
        if _is_grossly_wrong(got, want, tolerance):
            how = compare.difference(got, want, tolerance / 2, dtypes=False)
            against = compare.name_of(main) if name in GROSS else "cpu"
            text = f"in {name} disagrees with {against}: {{}} {how}"
            check = close_enough(tolerance / 2)
            doubtful = dtype.itemsize < 4
            raise reference.fault("result", text, index, result, check, doubtful=doubtful)
    return compare.outcome(*compared)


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


def _strides(base: ReferenceResult, name: str, layout: str) -> Outcome:
    def change(item: Input) -> Input:
        if not _suits(layout, item):
            return item
        inner = "{}" if layout == "contiguous" else item.layout
        return item._replace(layout=LAYOUTS[layout].format(inner))

    call = base.call.changed(change, name)
    result = call.run(base.device)
    # A view may rightly depend on the layout.
    if any(item.alias_info and not is_written(item) for item in call.schema.returns):
        return NO_REFERENCE
    argument = next(item for item in call.schema.arguments if item.name == name)
    text = f"ignores strides: when `{name}` is {layout}, {{}}"
    # A private op's indices are its own forward pass's, whose layout it may rely on.
    indices = not any(compare.is_inexact(x.value) for x in inputs_in(call.arguments[name]))
    aspect: Aspect = "out" if is_out(argument) else "result"
    return base.require_same(result, aspect, text, indices and "::_" in call.name)


def _empty(base: ReferenceResult) -> Outcome:
    shapes = [item.build("cpu").shape for item in base.call.inputs]
    length = next((shape[0] for shape in shapes if shape), None)

    def change(item: Input) -> Input:
        if item.build("cpu").shape[:1] != (length,):
            return item
        # A copy, since a view would still point at memory.
        return item._replace(layout=f"{item.layout}[:0].clone()")

    if not length:
        return NotExercised("it has no input to empty")
    base.call.changed(change).run(base.device)
    return NO_REFERENCE

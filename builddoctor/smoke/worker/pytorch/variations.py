"""Vary one thing in a call at a time, and judge what happens."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch

from ..messages import Journal, ListVariations, OpCase, Sample, Variation
from ..outcomes import Aspect, NotExercised, Outcome, Refused
from ..protocol import FaultError, RefusedError, handles
from . import compare, errors, fakes, gradients, layouts, out_arguments, sharding, sizes
from .calls import Call, DeviceFailureError, Input, find_op, inputs_in, variable
from .guesses.openings import openings
from .guesses.values import call_of
from .operators import has_fake
from .reference_result import ReferenceResult, close_enough
from .samples import call_for, reference_for
from .schemas import is_out, is_written, returns_views

DTYPES = ("float64", "float16", "bfloat16", "int32", "int64", "uint8", "bool", "complex64")
# Against the result in another dtype, only an error of this share of the whole counts.
GROSS = {"float64": 0.02, "float16": 0.3, "bfloat16": 0.3}
NO_REFERENCE = NotExercised("it runs, but there is no result to compare with", ran=True)


@handles(ListVariations)
def plan(request: ListVariations) -> tuple[Variation, ...]:
    if request.device == "meta":
        return (Variation("meta"),)
    call = call_for(request.op, request.sample)
    if request.device is None:
        return tuple(sharding.plan(call))
    cases = [Variation("plain"), Variation("uninitialised")]
    if not call.inputs:
        return tuple(cases)
    cases += [Variation("mutation")]
    cases += [Variation("device")] if request.device != "cpu" == request.sample.home else []
    if has_fake(call.name):
        cases += [*fakes.plan(call), Variation("compile")]
    if gradients.may_have_backward(call) and not request.sample.in_backward:
        cases.append(Variation("gradient"))
    cases += (Variation("dtype", "", dtype) for dtype in _other_dtypes(call))
    for name, value in call.arguments.items():
        # The indices that a forward pass saves have the layout that it gives them.
        if request.sample.in_backward and not any(
            compare.is_inexact(x.value) for x in inputs_in(value)
        ):
            continue
        suiting = (x for x in layouts.LAYOUTS if any(layouts.suits(x, y) for y in inputs_in(value)))
        cases += (Variation("strides", name, layout) for layout in suiting)
    return (*cases, *out_arguments.plan(call), *sizes.plan(call), Variation("empty"))


@handles(OpCase)
def run(case: OpCase) -> Outcome:
    try:
        with errors.reading_results():
            return _run(case)
    except DeviceFailureError as failure:
        # A kernel has no other way to refuse the values that it is given.
        if failure.is_assert and not _is_valid(failure.call, case):
            return Refused(f"it {failure.outcome.text}")
        raise


def _is_valid(call: Call, case: OpCase) -> bool:
    """Whether the call holds the values that were recorded, or the CPU accepts it."""
    is_recorded = case.sample and not case.sample.is_guessed
    if is_recorded and case.variation.kind not in ("dtype", "empty", "out", "size"):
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
    if varied.kind == "fake":
        return fakes.check(call_for(op, sample), device, varied.value)
    base = reference_for(op, sample, "cpu" if varied.kind == "device" else device)
    # A launch that fails in a statically linked runtime shows only so.
    if base.device != "cpu" and varied.kind != "empty" and base.does_nothing:
        return NotExercised("it changes none of the arguments that it is to write")
    checks: dict[str, Callable[[], Outcome]] = {
        "device": lambda: base.require_same_on(reference_for(op, sample, device)),
        "compile": lambda: fakes.check_compiled(base),
        "gradient": lambda: gradients.check(base),
        "mutation": lambda: _mutation(base),
        "uninitialised": lambda: _uninitialised(base, sample),
        "dtype": lambda: _dtype(base, varied.value, on_cpu=sample.home == "cpu"),
        "strides": lambda: _strides(base, varied.argument, varied.value),
        "out": lambda: out_arguments.check(base, varied.argument, varied.value),
        "empty": lambda: sizes.check_empty(base),
        "size": lambda: sizes.check(base, varied, case.memory, on_cpu=sample.home == "cpu"),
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
    reason = "each guess crashed"
    for choice in openings(find_op(case.op)._schema):
        if choice in case.avoid:
            continue
        call = call_of(case.op, choice)
        # One that crashes on the CPU too shows nothing of meta.
        with contextlib.suppress(RefusedError):
            call.run("cpu", journal=Journal(preparing=True))
        try:
            _plain(call, "meta", case.universal)
        except RefusedError as refusal:
            reason = str(refusal)
        else:
            reason = "there is no real result to compare with"
    return NotExercised(reason)


def _meta(call: Call, sample: Sample, universal: bool) -> Outcome:
    result = _plain(call, "meta", universal, is_valid=True)
    real = call.run(sample.home)
    return fakes.require_agreement(result, real, f"disagrees with {sample.home}: {{}}")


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


def _uninitialised(base: ReferenceResult, sample: Sample) -> Outcome:
    # An op may rightly leave its output to indices or sizes that a guess has got wrong.
    may_be_invalid = sample.is_guessed and (not base.call.is_all_data or base.call.integers)
    if any(base.unwritten) and may_be_invalid:
        return NotExercised("the guess leaves its output unwritten, and may be invalid", ran=True)
    base.require_written()
    return compare.outcome(*(() if base.random else filter(compare.is_dense, base.outputs)))


def _other_dtypes(call: Call) -> list[str]:
    main = _main_dtype(call)
    # Narrowed, indices and lengths would be other numbers.
    lossy = ("uint8", "bool") if main in (torch.int32, torch.int64) else ()
    return [name for name in DTYPES if getattr(torch, name) != main and name not in lossy]


def _main_dtype(call: Call) -> Any:
    values = [item.value for item in call.inputs]
    return next(filter(compare.is_inexact, values), values[0]).dtype


def _cast(call: Call, *dtypes: Any) -> Call:
    main = _main_dtype(call)
    steps = "".join(f".to({dtype})" for dtype in dtypes)
    # Rounded to an integer, a lone parameter such as a ratio would be another one.
    least = 2 if main.is_floating_point and not dtypes[0].is_floating_point else 0

    def change(item: Input) -> Input:
        is_cast = item.value.dtype == main and item.value.numel() >= least
        return item._replace(cast=item.cast + steps) if is_cast else item

    return call.changed(change)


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
        if _is_grossly_wrong(got, want, tolerance) and not _is_touchy(reference, index, dtype):
            how = compare.difference(got, want, tolerance / 2, dtypes=False)
            against = compare.name_of(main) if name in GROSS else "cpu"
            text = f"in {name} disagrees with {against}: {{}} {how}"
            check = close_enough(tolerance / 2)
            doubtful = dtype.itemsize < 4
            raise reference.fault("result", text, index, result, check, doubtful=doubtful)
    return compare.outcome(*compared)


def _is_touchy(reference: ReferenceResult, index: int, dtype: Any) -> bool:
    """Whether a change as small as rounding moves an output far, as in a near-singular solve."""
    main = _main_dtype(reference.call)
    if not (dtype.is_floating_point and main.is_floating_point):
        return False
    size = 2 * max(torch.finfo(dtype).eps, torch.finfo(main).eps)
    nudge = f"(lambda t: t * (1 + {size} * torch.arange(t.numel()).cos().view(t.shape).to(t)))"
    call = reference.call.changed(
        lambda x: x._replace(cast=f"{nudge}({x.cast})") if x.value.dtype == main else x
    )
    moved = call.run(reference.device, journal=Journal(preparing=True)).outputs[index]
    return _is_grossly_wrong(moved, reference.outputs[index], GROSS[compare.name_of(dtype)] / 4)


def _is_grossly_wrong(got: Any, want: Any, tolerance: float) -> bool:
    if not compare.is_dense(want) or got.shape != want.shape:
        return False
    got, want = (compare.widen(tensor).to(torch.complex128) for tensor in (got, want))
    usable = got.isfinite() & want.isfinite()  # a narrow dtype may overflow
    error, size = (got - want)[usable].abs().sum(), want[usable].abs().sum()
    return bool(error > tolerance * size + 1e-3 * usable.sum())


def _strides(base: ReferenceResult, name: str, layout: str) -> Outcome:
    call = layouts.laid_out(base.call, layout, name)
    result = call.run(base.device)
    # A view may rightly depend on the layout.
    if returns_views(call.schema):
        return NO_REFERENCE
    argument = next(item for item in call.schema.arguments if item.name == name)
    text = f"ignores strides: when `{name}` is {layout}, {{}}"
    aspect: Aspect = "out" if is_out(argument) else "result"
    return base.require_same(result, aspect, text)

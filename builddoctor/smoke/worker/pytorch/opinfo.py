"""torch's own OpInfo samples: on a device against the CPU, and on the CPU against NumPy."""

from __future__ import annotations

import functools
import itertools
import sys
from typing import Any

import torch

from ..messages import Journal, ListOpInfo, OpInfoCase
from ..outcomes import NotExercised, Outcome, Refused
from ..protocol import FaultError, NotExercisedError, handles, send, summary
from . import compare, device_state

SAMPLES_EACH = 3
TOLERANCE, NEGLIGIBLE = 2e-3, 1e-6
PRELUDE = """\
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_map_only
op = next(op for op in op_db if op.full_name == {name!r})
s = list(op.sample_inputs('cpu', torch.float32))[{index}]
def run(d):
    x, args, kwargs = tree_map_only(torch.Tensor, lambda t: t.to(d), (s.input, s.args, s.kwargs))
    return op(x, *args, **{{k: d if k == 'device' else v for k, v in kwargs.items()}})
got = run({device!r})"""
CHECK = (
    f"torch.testing.assert_close(got, run('cpu'), rtol={TOLERANCE}, atol={TOLERANCE}, "
    "check_device=False, equal_nan=True)"
)
REFERENCE_CHECK = (
    "a = s.numpy()\nwant = op.ref(a.input, *a.args, **a.kwargs)\n"
    "import numpy\nnumpy.testing.assert_allclose(got, want, "
    f"rtol={TOLERANCE}, atol={TOLERANCE})"
)
REFERENCE_TESTS = ("test_numpy_ref", "test_reference_numerics", "test_reference_numerics_normal")
# The references of reductions and of FFTs take their arguments in other ways.
PLAIN_REFERENCES = ("OpInfo", "UnaryUfuncInfo", "BinaryUfuncInfo")


@functools.cache
def _database() -> dict[str, Any]:
    try:
        from torch.testing._internal.common_methods_invocations import op_db
    except ImportError as error:
        reason = f"they need expecttest and numpy in the environment ({summary(error)})"
        raise NotExercisedError(reason) from error
    return {op.full_name: op for op in op_db}


@handles(ListOpInfo)
def names(_: ListOpInfo) -> tuple[str, ...]:
    entries = _database().items()
    return tuple(name for name, op in entries if op.supports_dtype(torch.float32, "cpu"))


def _run(op: Any, sample: Any, device: str) -> list[Any]:
    first, rest, keywords = torch.utils._pytree.tree_map_only(
        torch.Tensor,
        lambda tensor: tensor.to(device, copy=True),
        (sample.input, sample.args, sample.kwargs),
    )
    keywords = {key: device if key == "device" else value for key, value in keywords.items()}
    result = compare.flatten(op(first, *rest, **keywords))
    device_state.settle(device)
    return [item.cpu() if compare.is_dense(item) else item for item in result]


def _is_comparable(op: Any) -> bool:
    """OpInfo marks the ops whose results may rightly differ from device to device."""
    exempt = any(getattr(item, "test_name", "") == "test_compare_cpu" for item in op.decorators)
    # Such a wrapper marks a random op, and hides its draws by restoring the generator.
    code = getattr(op.op, "__code__", None)
    exempt = exempt or "wrapper_set_seed" in getattr(code, "co_names", ())
    return not (exempt or getattr(op, "has_nondeterministic_output", False))


def _by_reference(op: Any, sample: Any) -> list[Any]:
    """What NumPy or SciPy gives, where torch's own tests hold the op to that for any sample."""
    is_exempt = any(getattr(item, "test_name", "") in REFERENCE_TESTS for item in op.decorators)
    if op.ref is None or is_exempt or type(op).__name__ not in PLAIN_REFERENCES:
        return []
    try:
        arrays = sample.numpy()
        results = compare.flatten(op.ref(arrays.input, *arrays.args, **arrays.kwargs))
        return [torch.from_numpy(sys.modules["numpy"].array(item)) for item in results]
    except Exception:  # it takes other arguments than the op
        return []


@handles(OpInfoCase)
def samples(request: OpInfoCase) -> Outcome:
    name, device, op = request.name, request.device, _database()[request.name]
    try:
        chosen = list(itertools.islice(op.sample_inputs("cpu", torch.float32), SAMPLES_EACH))
    except Exception as error:
        raise NotExercisedError(summary(error)) from error
    outcome: Outcome = NotExercised("it has no sample")
    compared, ran = [], False
    for index, sample in enumerate(chosen):
        code = PRELUDE.format(name=name, index=index, device=device)
        send(Journal(code=code))
        try:
            got = _run(op, sample, device)
            state = torch.get_rng_state()
            want = got if device == "cpu" else _run(op, sample, "cpu")
        except Exception as error:
            if failure := device_state.failure_behind(error, device):
                raise FaultError("device", f"fails with {summary(failure)}", code) from error
            outcome = Refused(summary(error))
            continue
        ran = True
        if not (_is_comparable(op) and torch.equal(state, torch.get_rng_state())):
            continue
        if device != "cpu":
            _require_same(got, want, "cpu", f"{code}\n{CHECK}")
            compared += want
        elif expected := _by_reference(op, sample):
            _require_same(got, expected, "its reference", f"{code}\n{REFERENCE_CHECK}")
            compared += expected
    return compare.outcome(*compared) if ran else outcome


def _require_same(got: list[Any], want: list[Any], other: str, code: str) -> None:
    for index, (ours, theirs) in enumerate(zip(got, want)):
        # Beside 0, what is left of a cancellation is no error.
        if all(map(compare.is_inexact, (ours, theirs))) and ours.shape == theirs.shape:
            ours = torch.where((ours - theirs).abs() < NEGLIGIBLE, theirs.to(ours.dtype), ours)
        if text := compare.difference(ours, theirs, TOLERANCE, dtypes=other == "cpu"):
            # Ties, signs of eigenvectors and ill-conditioned samples have several right answers.
            text = f"disagrees with {other}: output {index} {text}"
            raise FaultError("device", text, code, doubtful=True, output=index)

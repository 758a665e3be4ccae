"""torch's own OpInfo samples, on a device against the CPU."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import torch

from ..messages import Journal, ListOpInfo, OpInfoCase
from ..outcomes import NotExercised, Outcome, Refused
from ..protocol import FaultError, NotExercisedError, handles, send, summary
from . import compare, device_state

SAMPLES_EACH = 3
TOLERANCE = 2e-3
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
        if device != "cpu" and _is_comparable(op) and torch.equal(state, torch.get_rng_state()):
            _require_same(got, want, f"{code}\n{CHECK}")
            compared += want
    return compare.outcome(*compared) if ran else outcome


def _require_same(got: list[Any], want: list[Any], code: str) -> None:
    for index, (ours, theirs) in enumerate(zip(got, want)):
        if text := compare.difference(ours, theirs, TOLERANCE):
            # Ties, signs of eigenvectors and ill-conditioned samples have several right answers.
            text = f"disagrees with cpu: output {index} {text}"
            raise FaultError("device", text, code, doubtful=True, output=index)

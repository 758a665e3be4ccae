"""Run torch's core kernels on one device."""

from __future__ import annotations

import contextlib
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from ..core_cases import BAD_INDEX, COMPILED, KERNELS, REFUSALS, Kernel, Refusal
from ..messages import CoreCase, Journal
from ..outcomes import NotExercised, Outcome, Refused
from ..protocol import Channel, FaultError, handles, send, summary
from . import compare, device_state

CASES: dict[str, Any] = {case[0]: case for case in (*KERNELS, *COMPILED, *REFUSALS, *BAD_INDEX)}


@handles(CoreCase)
def run(request: CoreCase) -> Outcome:
    case = CASES[request.name]
    if isinstance(case, Refusal):
        return _refusal(case, request.device, request.count)
    scope = {"torch": torch, "sys": sys, "Path": Path, "find_spec": find_spec, "d": request.device}
    if not eval(case.condition, scope):
        return NotExercised("it does not apply here", is_moot=True)
    try:
        return _kernel(case, request.dtype, request.device, request.elements)
    finally:
        # The other cases are to run with another device current, as a missing guard then shows.
        if "set_device" in case.setup and request.device.startswith("cuda"):
            with contextlib.suppress(RuntimeError):
                torch.cuda.set_device(0)


def _program(case: Kernel, device: str, dtype: str, elements: int) -> str:
    lines = [
        f"d = {device!r}",
        f"elements = {elements}" if "elements" in case.setup else "",
        "torch.manual_seed(0)" if "moments" in case.setup else "",
        f"x = {case.values}.to(torch.{dtype})",
        "r, x = x.double(), x.to(d)",
        case.setup,
        f"want = {(case.reference or case.call).replace('{x}', 'r')}",
        f"got = {case.call.replace('{x}', 'x')}",
    ]
    return "\n".join(filter(None, lines))


def _kernel(case: Kernel, dtype: str, device: str, elements: int) -> Outcome:
    code = _program(case, device, dtype, elements)
    send(Journal(code=code))
    scope = {"torch": torch}
    try:
        exec(code, scope)
        device_state.settle(device)
        got, want = compare.flatten(scope["got"]), compare.flatten(scope["want"])
        got = [item if item.is_meta else item.cpu() for item in got]
    except Exception as error:
        if failure := device_state.failure_behind(error, device):
            raise FaultError("device", f"fails with {summary(failure)}", code) from error
        return Refused(summary(error))
    tolerance = compare.TOLERANCES[getattr(torch, dtype)]
    tolerance = tolerance if case.tolerance is None else case.tolerance
    for index, (ours, theirs) in enumerate(zip(got, want)):
        if text := compare.difference(ours, theirs, tolerance, dtypes=False):
            pick = f"[{index}]" if isinstance(scope["got"], (tuple, list)) else ""
            other = pick if isinstance(scope["want"], (tuple, list)) else ""
            check = (
                f"torch.testing.assert_close(got{pick}.cpu(), want{other}, rtol={tolerance}, "
                f"atol={tolerance}, check_dtype=False, equal_nan=True)"
            )
            text = f"is wrong: output {index} {text}"
            raise FaultError("device", text, f"{code}\n{check}", output=index)
    return compare.outcome(*got)


def _refusal(case: Refusal, device: str, count: int) -> Outcome:
    code = f"d = {device!r}\n{case.call}"
    if case in BAD_INDEX:
        code = f"beyond = {device.partition(':')[0] + ':' + str(count)!r}\n{code}"
    send(Journal(code=code))
    try:
        exec(code, {"torch": torch})
        device_state.settle(device)
    except Exception as error:
        device_state.pending_failure(device)  # a bad index is a "CUDA error" that does not stick
        return Refused(summary(error))
    if case.must_raise:
        Channel.must_restart = True  # it may have left another device current
        raise FaultError("device", "is accepted, though it must raise", code, doubtful=True)
    return NotExercised("it is accepted, and there is no reference", ran=True)

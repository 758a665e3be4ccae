"""Run torch's core kernels on one device."""

from __future__ import annotations

from typing import Any

import torch

from ..protocol import Channel, FaultError, NotExercisedError, journal, summary
from . import compare, errors
from .core_cases import BAD_INDEX, COMPILED, KERNELS, ON_META, REFUSALS, Kernel
from .hardware import synchronise

BY_NAME = {case.name: case for case in (*KERNELS, *COMPILED)}


def plan(device: str, deep: bool) -> list[dict[str, Any]]:
    if device == "meta":
        return [{"action": "kernel", "name": name, "dtype": "float32"} for name in ON_META]
    cases: list[dict[str, Any]] = [
        {"action": "kernel", "name": case.name, "dtype": dtype, "slow": case in COMPILED}
        for case in (*KERNELS, *(COMPILED if deep else ()))
        for dtype in case.dtypes
    ]
    refusals = (*REFUSALS, *(BAD_INDEX if ":" in device else ()))
    return cases + [{"action": "refusal", "name": case.name} for case in refusals]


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


def kernel(name: str, dtype: str, device: str, elements: int, **_: Any) -> None:
    case = BY_NAME[name]
    code = _program(case, device, dtype, elements)
    journal(code=code)
    scope = {"torch": torch}
    try:
        exec(code, scope)
        synchronise(device)
        got, want = compare.flatten(scope["got"]), compare.flatten(scope["want"])
        got = [item if item.is_meta else item.cpu() for item in got]
    except Exception as error:
        if errors.is_device_failure(error):
            raise FaultError("device", f"fails with {summary(error)}", code) from error
        raise NotExercisedError(summary(error)) from error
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


def refusal(name: str, device: str, count: int, **_: Any) -> None:
    case = next(case for case in (*REFUSALS, *BAD_INDEX) if case.name == name)
    code = f"d = {device!r}\n{case.call}"
    if case in BAD_INDEX:
        code = f"beyond = {device.partition(':')[0] + ':' + str(count)!r}\n{code}"
    journal(code=code)
    try:
        exec(code, {"torch": torch})
        synchronise(device)
    except Exception as error:
        errors.is_device_failure(error)
        return
    if case in BAD_INDEX and case.must_raise:
        Channel.must_restart = True  # it may have left another device current
        raise FaultError("device", "is accepted, though it must raise", code, doubtful=True)

"""The devices that this torch can see, and what is known of each."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

from ..import_tracker import TRACKER
from ..messages import Device, Inventory, ListDevices, StartDevice
from ..protocol import handles

CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@handles(ListDevices)
def inventory(request: ListDevices) -> Inventory:
    devices = [_cpu(), Device("meta", "meta", "shapes and dtypes only")]
    absent = {}
    backend = torch._C._get_privateuse1_backend_name()
    for kind, describe in (("cuda", _cuda), ("xpu", _xpu), ("mps", _mps), (backend, _backend)):
        label = "rocm" if kind == "cuda" and torch.version.hip else kind
        try:
            found = list(describe(kind))
        except Exception as error:
            found, absent[label] = [], f"it cannot be queried: {str(error).splitlines()[:1]}"
        if not found and _is_built(kind):
            absent.setdefault(label, "torch is built for it, but finds no device or no driver")
        for item in found:
            name, wanted = item.target.replace(kind, label, 1), request.measured
            free = (
                _free_memory(item.target) if wanted is None or {name, label} & {*wanted} else None
            )
            devices.append(replace(item, name=name, free=free))
    code = tuple((_maybe(lambda: torch._C._cuda_getArchFlags()) or "").split())
    version = str(torch.__version__)
    return Inventory(version, tuple(devices), absent, backend, TRACKER.backend_member, code)


@handles(StartDevice)
def start(request: StartDevice) -> None:
    _maybe(lambda: torch.ones(1, device=request.device).cpu())


def _free_memory(target: str) -> int | None:
    kind, _, index = target.partition(":")
    free: int | None = _maybe(lambda: int(getattr(torch, kind).mem_get_info(int(index))[0]))
    return free


def _maybe(question: Callable[[], Any]) -> Any:
    """The answer, or None from a torch or a driver that has none."""
    try:
        return question()
    except Exception:
        return None


def _is_built(kind: str) -> bool:
    if kind == "xpu":
        return bool(_maybe(lambda: torch.xpu._is_compiled()))
    if kind in ("cuda", "mps"):
        return bool(getattr(torch.backends, kind).is_built())
    return hasattr(torch, kind)


def _read(path: str) -> str:
    with contextlib.suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
        return file.read()
    return ""


def _host_memory() -> tuple[int | None, int | None]:
    """Total and available bytes."""
    if sys.platform == "win32":
        import ctypes

        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX, which starts with its own size
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[1] or None, status[2] or None
    total = _maybe(lambda: os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    available = re.search(r"MemAvailable:\s*(\d+)", _read("/proc/meminfo"))
    return total, int(available[1]) << 10 if available else None


def _cpu() -> Device:
    total, free = _host_memory()
    limits = [int(text) for text in map(_read, CGROUP_LIMITS) if text.strip().isdigit()]
    model = re.search(r"^model name\s*:\s*(.+)", _read("/proc/cpuinfo"), re.MULTILINE)
    vectors = _maybe(lambda: torch.backends.cpu.get_cpu_capability())
    return Device(
        "cpu",
        "cpu",
        hardware=model[1] if model else platform.processor(),
        architecture=f"{platform.machine()} {vectors or ''}".strip(),
        memory=total,
        free=free,
        limit=min((limit for limit in limits if limit < (total or 0)), default=None),
        built_for=True,
    )


def _indexed(kind: str) -> Iterator[Device]:
    """What every device module with CUDA's interface can say."""
    module = getattr(torch, kind, None)
    if module is None or not module.is_available():
        return
    for index in range(module.device_count() if hasattr(module, "device_count") else 1):
        yield _common(module, kind, index)


def _common(module: Any, kind: str, index: int) -> Device:
    properties = _maybe(lambda: module.get_device_properties(index))
    total = getattr(properties, "total_memory", None)
    total = total if isinstance(total, int) else None
    fraction = _maybe(lambda: module.get_per_process_memory_fraction(index))
    name = getattr(properties, "name", None) or _maybe(lambda: module.get_device_name(index))
    target = f"{kind}:{index}"
    integrated = getattr(
        properties, "is_integrated", getattr(properties, "is_integrated_gpu", None)
    )
    return Device(
        target,
        target,
        hardware=str(name or ""),
        memory=total,
        limit=int(total * fraction) if total and fraction and fraction < 1 else None,
        integrated=None if integrated is None else bool(integrated),
    )


def _cuda(kind: str) -> Iterator[Device]:
    for index, facts in enumerate(_indexed(kind)):
        properties = torch.cuda.get_device_properties(index)
        arch = f"sm_{properties.major}{properties.minor}"
        if torch.version.hip:
            arch = properties.gcnArchName.partition(":")[0]
        yield replace(facts, architecture=arch)


def _xpu(kind: str) -> Iterator[Device]:
    # Its kernels can be compiled when first run, so torch's list of targets settles nothing.
    for index, facts in enumerate(_indexed(kind)):
        code = getattr(torch.xpu.get_device_properties(index), "architecture", None)
        yield replace(facts, architecture=hex(code) if isinstance(code, int) else "")


def _mps(kind: str) -> Iterator[Device]:
    if torch.backends.mps.is_available():
        unified = platform.machine() == "arm64"
        yield Device(
            kind,
            kind,
            hardware=_maybe(lambda: torch.backends.mps.get_name()) or "",
            architecture="Metal",
            memory=_host_memory()[0] if unified else None,
            limit=_maybe(lambda: torch.mps.recommended_max_memory()),
            integrated=unified or None,
            built_for=True,
        )


def _backend(kind: str) -> Iterator[Device]:
    for facts in _indexed(kind):
        yield replace(facts, architecture="PrivateUse1")

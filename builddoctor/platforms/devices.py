"""The kinds of device that torch runs kernels on, one row each."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from builddoctor.binaries.gpu import sycl
from builddoctor.model.errors import UsageError
from builddoctor.platforms.tags import parse_platform

EVERYWHERE = ("linux", "windows", "macos", "android", "ios")


class DeviceKind(NamedTuple):
    """A kind of device: the systems that have it, and the signs that a wheel is built for it."""

    dispatch_key: str
    systems: tuple[str, ...] = EVERYWHERE
    # A pattern for the local version of a build for it, as in 1.0+cu126.
    build_mark: str = ""
    # How the names of its GPU architectures start.
    code_prefixes: tuple[str, ...] = ()


DEVICES = {
    "cpu": DeviceKind("CPU", build_mark="cpu"),
    "meta": DeviceKind("Meta"),
    "cuda": DeviceKind("CUDA", ("linux", "windows"), r"cu(?:da)?\d", ("sm_", "compute_")),
    "rocm": DeviceKind("CUDA", ("linux", "windows"), "rocm", ("gfx", "amdgcn")),
    "xpu": DeviceKind("XPU", ("linux", "windows"), "xpu", ("spir", *sycl.DEVICES.values())),
    "mps": DeviceKind("MPS", ("macos",)),
    "hpu": DeviceKind("HPU"),
    "xla": DeviceKind("XLA"),
    "mtia": DeviceKind("MTIA"),
}
# Any other name is a backend that a package has registered.
OUT_OF_TREE = DeviceKind("PrivateUse1")


def kind_of(device: str) -> str:
    """A device's name without its index: `cuda` for `CUDA:0`."""
    return device.partition(":")[0].lower()


def require_valid(device: str) -> None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*(?::\d{1,3})?", device):
        raise UsageError(f"'{device}' is not a device name such as cpu, cuda or cuda:0")


def applies(device: str, tags: Iterable[str], version: str, gpu_code: Sequence[str]) -> bool:
    """Whether a wheel could be for a device, by its platform tags, its version and its GPU code."""
    row = row_of(device)
    if row.systems == EVERYWHERE:
        return True
    platforms = list(filter(None, map(parse_platform, tags)))
    if platforms and not any(platform.os in row.systems for platform in platforms):
        return False
    build = version.partition("+")[2]
    if any(other.build_mark and re.search(other.build_mark, build) for other in DEVICES.values()):
        return bool(row.build_mark and re.search(row.build_mark, build))
    is_known = gpu_code and row.code_prefixes
    return not is_known or any(arch.startswith(row.code_prefixes) for arch in gpu_code)


def row_of(device: str) -> DeviceKind:
    return DEVICES.get(kind_of(device), OUT_OF_TREE)

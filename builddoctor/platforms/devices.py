"""The kinds of device that torch runs kernels on, one row each."""

import re
from typing import NamedTuple

from builddoctor.model.errors import UsageError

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
    "xpu": DeviceKind("XPU", ("linux", "windows"), "xpu"),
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


def row_of(device: str) -> DeviceKind:
    return DEVICES.get(kind_of(device), OUT_OF_TREE)

"""Which GPU code runs on which GPU, by NVIDIA's, AMD's and Intel's rules."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from builddoctor.binaries.facts import GpuCode
from builddoctor.binaries.gpu import sycl
from builddoctor.model.errors import UsageError
from builddoctor.model.lazy_regex import lazy

NVIDIA = lazy(r"(?:sm_?|compute_)?(\d{1,2})\.?(\d)([af]?)")
AMD = lazy(r"gfx\d{1,2}[0-9a-f]{2}(?::(?:xnack|sramecc)[+-])*")
# The GPUs of Jetson and DRIVE boards, whose machine code runs on no other.
TEGRA = ((5, 3), (6, 2), (7, 2), (8, 7), (11, 0))
RENAMED = {(10, 1): (11, 0)}
VENDORS = {"sass": "NVIDIA", "ptx": "NVIDIA", "hip": "AMD", "sycl": "Intel"}
DEVICE_KINDS = {"NVIDIA": "cuda", "AMD": "rocm", "Intel": "xpu"}
# ocloc's names for code that several GPUs run. The first of each is the one that the name means.
INTEL_FAMILIES = {
    "dg2": ("dg2-g10", "dg2-g11", "dg2-g12"),
    "mtl": ("mtl-u", "mtl-h"),
    "bmg": ("bmg-g21", "bmg-g31", "lnl-m"),
    "ptl": ("ptl-h", "ptl-u", "wcl"),
}
WITH_PTX = "+PTX"
# As torch.utils.cpp_extension reads them.
GENERATIONS = {
    "Pascal": "6.0 6.1",
    "Volta": "7.0",
    "Turing": "7.5",
    "Ampere": "8.0 8.6",
    "Ada": "8.9",
    "Hopper": "9.0",
    "Blackwell": "10.0 10.3 12.0 12.1",
}
GENERIC = {
    "gfx9-generic": r"gfx90[02469c]",
    "gfx9-4-generic": r"gfx94[0-2]|gfx950",
    "gfx10-1-generic": r"gfx101[0-3]",
    "gfx10-3-generic": r"gfx103[0-6]",
    "gfx11-generic": r"gfx11[05][0-3]",
    "gfx12-generic": r"gfx120[01]",
    "gfx12-5-generic": r"gfx125[01]",
    "amdgcnspirv": r"gfx.*",
}


class Gpu(NamedTuple):
    """A device: `sm_90`, `pvc`, or `gfx90a` with any features that it is known to have."""

    name: str

    @property
    def vendor(self) -> str:
        if self.name in sycl.DEVICES.values():
            return "Intel"
        return "AMD" if self.name.startswith("gfx") else "NVIDIA"

    @property
    def device(self) -> str:
        return DEVICE_KINDS[self.vendor]

    def runs(self, code: GpuCode) -> bool:
        if vendor_of(code) != self.vendor:
            return False
        if self.vendor == "Intel":
            return code == sycl.PORTABLE or self.name in INTEL_FAMILIES.get(code.arch, [code.arch])
        return (_amd_runs if self.vendor == "AMD" else _nvidia_runs)(self.name, code)

    def needs_recent_driver(self, code: GpuCode) -> bool:
        """Whether it is a Tegra, which takes another GPU's machine code only from CUDA 13.2 on."""
        ours, theirs = NVIDIA.fullmatch(self.name), NVIDIA.fullmatch(code.arch)
        if not (ours and theirs and code.kind == "sass"):
            return False
        return _capability(ours) in TEGRA and _capability(ours) != _capability(theirs)


def arch_list(texts: Iterable[str]) -> list[str]:
    """The names in lists that are spelt as TORCH_CUDA_ARCH_LIST or PYTORCH_ROCM_ARCH is."""
    names: list[str] = []
    for text in texts:
        words = re.findall(r"[^\s;,\"']+", text)
        if not words:
            raise UsageError("a GPU architecture is empty; is its variable set?")
        for name, plus, suffix in (word.partition(WITH_PTX) for word in words):
            names += (item + plus + suffix for item in GENERATIONS.get(name, name).split())
    return list(dict.fromkeys(names))


def gpu_named(name: str) -> Gpu:
    text = re.sub(r"(?:\+ptx|-real|-virtual)$", "", name.strip().lower())
    if AMD.fullmatch(text):
        return Gpu(text)
    if match := NVIDIA.fullmatch(text):
        return Gpu(f"sm_{match[1]}{match[2]}{match[3]}")
    intel = text.removeprefix("intel_gpu_").replace("_", "-").replace("acm-", "dg2-")
    if (intel := INTEL_FAMILIES.get(intel, [intel])[0]) in sycl.DEVICES.values():
        return Gpu(intel)
    raise UsageError(
        f"'{name}' is not a GPU architecture; write sm_90, gfx942, gfx90a:xnack- or pvc"
    )


def code_named(name: str) -> GpuCode:
    """The inverse of `str`, for the names that torch lists: `sm_90`, `compute_90`, `gfx942`."""
    if name.startswith("compute_"):
        return GpuCode("ptx", name.replace("compute_", "sm_"))
    return GpuCode("sass" if name.startswith("sm_") else "hip", name)


def vendor_of(code: GpuCode) -> str:
    return VENDORS[code.kind]


def is_compiled_on_use(code: GpuCode) -> bool:
    return code.kind == "ptx" or code.arch in ("amdgcnspirv", sycl.PORTABLE.arch)


def is_for_older(code: GpuCode, gpu: Gpu) -> bool:
    """Whether it is NVIDIA code for an earlier GPU, and uses nothing that only that one has."""
    ours, theirs = NVIDIA.fullmatch(gpu.name), NVIDIA.fullmatch(code.arch)
    return bool(ours and theirs and not theirs[3] and _capability(theirs) < _capability(ours))


def gpus_served_by(code: GpuCode) -> list[Gpu]:
    """The devices that this code was built for, as opposed to those that can also run it."""
    if code.is_unreadable:
        return []
    if code.kind == "sycl":
        names = INTEL_FAMILIES.get(code.arch, [code.arch])
        return [Gpu(x) for x in sycl.DEVICES.values() if x in names or code == sycl.PORTABLE]
    if code.kind != "hip":
        return [Gpu(code.arch)]
    processor, *features = code.arch.split(":")
    if processor not in GENERIC:
        return [Gpu(code.arch)]
    every = (f"gfx{major}{rest:02x}" for major in range(9, 13) for rest in range(0x60))
    return [Gpu(":".join([n, *features])) for n in every if re.fullmatch(GENERIC[processor], n)]


def _nvidia_runs(device: str, code: GpuCode) -> bool:
    ours, theirs = NVIDIA.fullmatch(device), NVIDIA.fullmatch(code.arch)
    if not ours or not theirs:
        return False
    have, built = _capability(ours), _capability(theirs)
    if code.kind == "ptx" and not theirs[3]:
        return have >= built
    if theirs[3] == "a" or built in TEGRA:
        return have == built
    return have[0] == built[0] and have >= built


def _capability(name: re.Match[str]) -> tuple[int, int]:
    numbers = int(name[1]), int(name[2])
    return RENAMED.get(numbers, numbers)


def _amd_runs(device: str, code: GpuCode) -> bool:
    (processor, *settings), (built, *demands) = device.split(":"), code.arch.split(":")
    if not (re.fullmatch(GENERIC[built], processor) if built in GENERIC else built == processor):
        return False
    # A feature that either side leaves open matches both of its settings.
    return not any(a[:-1] == b[:-1] and a != b for a in settings for b in demands)

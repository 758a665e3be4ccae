"""The levels of processor that a project can name as its oldest."""

from collections.abc import Iterable
from typing import NamedTuple

from builddoctor.model.english import nearest
from builddoctor.model.errors import UsageError


class CpuLevel(NamedTuple):
    """A level, and qemu's model of a processor that has no more than it."""

    name: str
    arch: str
    model: str
    # As /proc/cpuinfo lists them.
    features: str
    is_default: bool = False
    # An Arm core's MIDR_EL1 register.
    identity: int = 0


V1 = "fpu tsc cx8 cmov mmx fxsr sse sse2 syscall lm"
V2 = f"{V1} pni ssse3 cx16 sse4_1 sse4_2 popcnt lahf_lm"
V3 = f"{V2} avx avx2 bmi1 bmi2 f16c fma abm movbe xsave"
ARMV8 = "fp asimd cpuid"
LEVELS = (
    CpuLevel("x86-64-v1", "x86_64", "Opteron_G1", V1),
    CpuLevel("x86-64-v2", "x86_64", "Nehalem", V2, is_default=True),
    CpuLevel("x86-64-v3", "x86_64", "Haswell-noTSX", V3),
    CpuLevel("armv8.0", "aarch64", "cortex-a53", ARMV8, is_default=True, identity=0x410FD034),
    CpuLevel(
        "armv8.2",
        "aarch64",
        "neoverse-n1",
        f"{ARMV8} crc32 atomics asimdrdm dcpop",
        identity=0x414FD0C1,
    ),
)
SPELLINGS = {"x86-64": "x86-64-v1", "armv8": "armv8.0"}


def cpu_named(name: str) -> CpuLevel:
    """Accepts the spellings of GCC's `-march` too."""
    spelt = name.strip().lower().replace("_", "-").removesuffix("-a")
    levels = {level.name: level for level in LEVELS}
    if found := levels.get(SPELLINGS.get(spelt, spelt)):
        return found
    hint = nearest(name, levels) or f"; choose from {', '.join(levels)}"
    raise UsageError(f"there is no processor level '{name}'{hint}")


def oldest_cpu(arch: str, named: Iterable[str]) -> CpuLevel | None:
    """The oldest of those named for an architecture, or else its default."""
    chosen = set(map(cpu_named, named))
    own = [level for level in LEVELS if level.arch == arch]
    return next((x for x in own if x in chosen), next((x for x in own if x.is_default), None))

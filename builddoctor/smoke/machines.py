"""The machines on which a wheel is run: this one, and the weakest that its tags promise."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from builddoctor.artifacts.download.conda import SUBDIRS
from builddoctor.artifacts.download.resolver import Resolver, requirements_of
from builddoctor.artifacts.model import Artifact
from builddoctor.model.errors import CannotCheckError
from builddoctor.platforms.cpus import CpuLevel, oldest_cpu
from builddoctor.platforms.interpreter import NEWEST_PYTHON
from builddoctor.platforms.tags import Platform, Tags
from builddoctor.smoke.observations import CannotRunError
from builddoctor.smoke.runners.native import HOST_ARCH

# The worker's own code needs the first.
MINORS = range(9, 40)


class Python(NamedTuple):
    """A CPython to fetch. Without a minor version, the newest."""

    minor: int | None
    is_free_threaded: bool = False

    def __str__(self) -> str:
        return f"3.{self.minor}{'t' * self.is_free_threaded}"


class Machine(NamedTuple):
    """Where a run takes place. The default is this machine, with the user's interpreter."""

    os: str = "linux"
    arch: str = HOST_ARCH
    python: Python | None = None
    # The processor to emulate, and the glibc of the tag.
    cpu: CpuLevel | None = None
    glibc: tuple[int, int] | None = None
    has_lowest: bool = False
    # Another run has tried the wheel's modules, programs and tests, so loading is enough.
    is_repeat: bool = False
    is_oldest_python: bool = False

    @property
    def is_emulated(self) -> bool:
        return bool(self.cpu) or self.os == "windows"


def for_this_machine(wheel: Artifact, cpus: Sequence[str]) -> Iterator[Machine]:
    """With `--cpu` alone, the user's interpreter runs on that processor too."""
    yield Machine()
    if cpus and wheel.native and (cpu := oldest_cpu(HOST_ARCH, cpus)):
        yield Machine(cpu=cpu, is_repeat=True)


def for_promises(wheel: Artifact, tags: Tags, cpus: Sequence[str], own: Python) -> list[Machine]:
    """The first gets all that was asked for; the others show what it would hide.

    It has the user's `own` Python if the wheel allows, since the test tools are for that.
    """
    if sys.platform != "linux" or ("linux", HOST_ARCH) not in SUBDIRS:
        raise CannotCheckError("--emulate needs Linux on x86-64 or aarch64")
    platform, python = _platform(tags), _oldest_python(wheel, tags, own)
    first = weakest = Machine(platform.os, platform.archs[0], python)
    if platform.os == "linux" and wheel.native:
        weakest = first._replace(cpu=oldest_cpu(first.arch, cpus), glibc=platform.version)
    if first.arch != HOST_ARCH or weakest == first:
        found = [weakest]
    else:
        found = [first, weakest._replace(is_repeat=True)]
    if "abi3" in tags.abis:
        found.append(found[0]._replace(python=Python(None), is_repeat=True))
        is_later = own.minor and own.minor > (python.minor or 0) and admits(wheel, own.minor)
        if is_later and not (own.is_free_threaded or found[0].is_emulated):
            oldest = first._replace(is_repeat=True, is_oldest_python=True)
            found[:1] = [first._replace(python=own), oldest]
    return found


def _platform(tags: Tags) -> Platform:
    if tags.pure:
        return Platform("any", "linux", (HOST_ARCH,))
    usable = [
        each
        for each in tags.platforms
        if (each.os, each.archs[0]) in SUBDIRS and each.libc != "musl"
        if each.os == "linux" or HOST_ARCH == "x86_64"
        if each.version or each.os != "linux" or each.archs[0] == HOST_ARCH
    ]
    if not usable:
        raise CannotRunError(
            f"{tags.platform_tags[0]} cannot be emulated; run it where it installs"
        )
    return min(usable, key=lambda each: each.version or (99, 0))


def _oldest_python(wheel: Artifact, tags: Tags, own: Python) -> Python:
    if not any(name.startswith(("cp", "py")) for name in tags.interpreters):
        raise CannotRunError("only CPython can be fetched; name its interpreter with --python")
    named = tags.oldest_python[1] if tags.oldest_python else None
    is_exact = any(abi.startswith("cp") for abi in tags.abis) or (
        "abi3" not in tags.abis and all(name.startswith("cp") for name in tags.interpreters)
    )
    minors = [named] if is_exact and named else [x for x in MINORS if x >= (named or 0)]
    if not is_exact and "abi3" not in tags.abis:
        # Any version will do, and the oldest may have no wheels of its requirements.
        minors.sort(key=lambda minor: abs(minor - (own.minor or 0)))
    allowed = [minor for minor in minors if minor in MINORS and admits(wheel, minor)]
    if not allowed:
        raise CannotRunError(f"it admits no Python from 3.{MINORS[0]} on, which a run needs")
    return Python(allowed[0], all(abi.endswith("t") for abi in tags.abis))


def later_python(wheel: Artifact, machine: Machine) -> Python | None:
    """For an abi3 wheel, the next on which its requirements resolve, if they do not on this."""
    minor = machine.python.minor if machine.python else None
    if not (minor and wheel.tags and "abi3" in wheel.tags.abis):
        return None
    for each in range(minor, NEWEST_PYTHON[1] + 1):
        with contextlib.suppress(CannotCheckError):
            target = [f"--python-version=3.{each}", "--only-binary=:all:"]
            Resolver(sys.executable, target).resolve(requirements_of([wheel]), lowest=False)
            return Python(each) if each > minor and admits(wheel, each) else None
    return None


def admits(wheel: Artifact, minor: int) -> bool:
    try:
        wanted = SpecifierSet((wheel.metadata.requires_python or "") if wheel.metadata else "")
    except InvalidSpecifier:
        return True
    return wanted.contains(f"3.{minor}.99")

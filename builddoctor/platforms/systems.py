"""What an operating system supplies to the binaries that run on it."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from builddoctor.binaries.facts import Binary, Format
from builddoctor.model.lazy_regex import lazy
from builddoctor.platforms.architectures import named
from builddoctor.platforms.policy import policy_for
from builddoctor.platforms.tags import Platform, Tags

DYNAMIC_LINKER = lazy(r"ld-linux[\w-]*\.so\.\d|ld(?:64)?\.so\.\d|linux-(?:vdso|gate)\.so\.1")
MUSL_ITSELF = lazy(r"lib(?:c|m|pthread|rt|dl|util|xnet)\.|ld-musl-")
GLIBC_ITSELF = lazy(r"lib(?:c|m)\.so\.6|libpthread\.so\.0|libdl\.so\.2|ld-linux")
APPLE_DIRECTORIES = ("/usr/lib/", "/System/")
API_SET = lazy(r"(?:api|ext)-(?:ms|onecore)-[\w-]+-l\d+-\d+(?:-\d+)?(?:\.dll)?")
ANDROID_PAGE = 16384
# Programs for the second architecture also run where the first is native.
EMULATED: dict[Format, dict[str, tuple[str, ...]]] = {
    Format.PE: {"x86_64": ("i686",), "aarch64": ("i686", "x86_64")},
    Format.MACHO: {"aarch64": ("x86_64",)},
}


@functools.cache
def listed(name: str) -> tuple[str, ...]:
    """The lines of a file in data/, without its comments."""
    text = (Path(__file__).parent / "data" / f"{name}.txt").read_text(encoding="utf-8")
    return tuple(line for line in text.splitlines() if not line.startswith("#"))


@functools.cache
def words(name: str) -> frozenset[str]:
    return frozenset(word for line in listed(name) for word in line.split())


class System(NamedTuple):
    """Where one binary runs. `version` is the oldest libc that the tags admit."""

    format: Format
    arch: str
    libc: str | None = None
    version: tuple[int, int] | None = None

    def supplies(self, library: str) -> bool:
        if self.format is Format.MACHO:
            return library.startswith(APPLE_DIRECTORIES)
        if self.format is Format.PE:
            name = library.lower()
            return bool(API_SET.fullmatch(name)) or name.removesuffix(".dll") in words("windows")
        name = library.rpartition("/")[2] if library.startswith(("/lib", "/usr/lib")) else library
        if (MUSL_ITSELF.match if self.libc == "musl" else DYNAMIC_LINKER.fullmatch)(name):
            return True
        return name in policy_for(self.libc or "glibc", self.version).libraries

    @property
    def symbols(self) -> frozenset[str]:
        """What its C library exports. glibc's list serves bionic."""
        if self.format is Format.MACHO:
            return words("libsystem")
        return words("musl" if self.libc == "musl" else "libc")

    @property
    def private_symbols(self) -> Mapping[str, list[str]]:
        """For some of the policy's libraries, what only some systems' copies export."""
        is_known = self.version and self.libc in ("glibc", "musl")
        return policy_for(self.libc or "", self.version).private if is_known else {}

    @property
    def largest_page(self) -> int:
        return ANDROID_PAGE if self.libc == "bionic" else named(self.arch).largest_page


def libc_of(binary: Binary) -> str | None:
    """The C library that a binary is linked to, if it names one."""
    if (binary.interpreter or "").startswith("/system/") or "LIBC" in binary.versions_needed.get(
        "libc.so", ()
    ):
        return "bionic"
    return _libc_among(((binary.interpreter or "").rpartition("/")[2], *binary.needed_names))


@functools.lru_cache(maxsize=256)
def _libc_among(names: tuple[str, ...]) -> str | None:
    if any(map(GLIBC_ITSELF.match, names)):
        return "glibc"
    if any(name == "libc.so" or name.startswith(("ld-musl-", "libc.musl-")) for name in names):
        return "musl"
    return None


def promises_for(binary: Binary, tags: Tags | None) -> list[Platform]:
    """The platform tags that this binary's format and architecture serve, oldest first."""
    platforms = (
        platform
        for platform in (tags.platforms if tags else ())
        if platform.format is binary.format and binary.arch in platform.archs
        if binary.os_name in (None, platform.os_name)
    )
    return sorted(platforms, key=lambda platform: platform.version or (9999, 0))


def is_foreign(binary: Binary, tags: Tags | None) -> bool:
    """Whether it is built for another platform than any that the wheel names."""
    return bool(tags and tags.platforms and not promises_for(binary, tags))


def system_of(binary: Binary, tags: Tags | None) -> System:
    if binary.format is not Format.ELF:
        return System(binary.format, binary.arch)
    promises = promises_for(binary, tags)
    promised = [platform.libc for platform in promises if platform.libc]
    libc = "bionic" if "bionic" in promised else libc_of(binary) or [*promised, "glibc"][0]
    version = next((platform.version for platform in promises if platform.libc == libc), None)
    return System(Format.ELF, binary.arch, libc, version)

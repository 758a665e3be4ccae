"""Wheel tags as promises about an operating system, an architecture and an interpreter."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from builddoctor.binaries.facts import Format
from builddoctor.platforms.architectures import BY_WINDOWS_TAG, TAG_ALIASES

LEGACY_MANYLINUX = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}
# Of the old multi-architecture tags, only the Intel 64-bit slice can still run anywhere.
MACOS_GROUPS = {"universal2": ("x86_64", "aarch64")} | dict.fromkeys(
    ("intel", "universal", "fat64", "fat3"), ("x86_64",)
)
FORMATS = {"macos": Format.MACHO, "ios": Format.MACHO, "windows": Format.PE}


class Platform(NamedTuple):
    """One platform tag. `version` is the oldest libc or operating system that it admits."""

    tag: str
    os: str
    archs: tuple[str, ...]
    libc: str | None = None
    version: tuple[int, int] | None = None

    @property
    def format(self) -> Format:
        return FORMATS.get(self.os, Format.ELF)

    @property
    def os_name(self) -> str:
        """As a Mach-O file names it: dyld tells a device from its simulator."""
        return "ios-simulator" if self.tag.endswith("simulator") else self.os


def parse_platform(tag: str) -> Platform | None:
    """What a platform tag promises; None for `any`, and for unknown systems."""
    if tag in BY_WINDOWS_TAG:
        return Platform(tag, "windows", (BY_WINDOWS_TAG[tag],))
    family, _, rest = tag.partition("_")
    if family in LEGACY_MANYLINUX:
        return Platform(tag, "linux", _archs(rest), "glibc", LEGACY_MANYLINUX[family])
    if family == "linux":
        return Platform(tag, "linux", _archs(rest))
    if family == "android":
        level, _, arch = rest.partition("_")
        version = (int(level), 0) if re.fullmatch(r"\d{1,4}", level) else None
        return Platform(tag, "android", _archs(arch), "bionic", version)
    if not (match := re.fullmatch(r"(\d{1,4})_(\d{1,4})_(.+?)(?:_iphone\w+)?", rest)):
        return None
    version, archs = (int(match[1]), int(match[2])), _archs(match[3])
    if family in ("manylinux", "musllinux"):
        return Platform(tag, "linux", archs, "glibc" if family == "manylinux" else "musl", version)
    if family in ("macosx", "ios"):
        return Platform(tag, family.removesuffix("x"), archs, None, version)
    return None


def _archs(name: str) -> tuple[str, ...]:
    return MACOS_GROUPS.get(name) or (TAG_ALIASES.get(name, name),)


@dataclass(frozen=True)
class Tags:
    """The three tag sets of a wheel's file name."""

    interpreters: tuple[str, ...]
    abis: tuple[str, ...]
    platform_tags: tuple[str, ...]

    @classmethod
    def from_filename(cls, filename: str) -> Tags | None:
        parts = filename.lower().removesuffix(".whl").split("-")
        if len(parts) < 5:
            return None
        interpreters, abis, platforms = (tuple(part.split(".")) for part in parts[-3:])
        return cls(interpreters, abis, platforms)

    @cached_property
    def platforms(self) -> tuple[Platform, ...]:
        return tuple(filter(None, map(parse_platform, self.platform_tags)))

    @property
    def pure(self) -> bool:
        return "any" in self.platform_tags

    @property
    def expanded(self) -> frozenset[str]:
        return frozenset(
            f"{interpreter}-{abi}-{platform}"
            for interpreter in self.interpreters
            for abi in self.abis
            for platform in self.platform_tags
        )

    @cached_property
    def pythons(self) -> list[tuple[int, int]]:
        """The versions that its interpreter tags name."""
        matches = (re.fullmatch(r"[a-z]+(\d)(\d{1,2})", name) for name in self.interpreters)
        return [(int(match[1]), int(match[2])) for match in matches if match]

    @property
    def oldest_python(self) -> tuple[int, int] | None:
        return min(self.pythons, default=None)

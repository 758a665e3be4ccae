"""What every system behind a Linux or Android tag has, from auditwheel's policy files."""

import functools
import importlib.util
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from builddoctor.model.errors import CannotCheckError
from builddoctor.model.lazy_regex import lazy

FAMILIES = {"glibc": "manylinux", "musl": "musllinux", "bionic": "android"}
NUMBERED = lazy(r"(.+?)_(\d{1,9}(?:\.\d{1,9})*)")


class Policy(NamedTuple):
    """The libraries and symbol versions that one tag promises."""

    version: tuple[int, ...]
    libraries: frozenset[str]
    # For each architecture and family, the numbers of the versions that may be required.
    symbol_versions: Mapping[str, Mapping[str, list[str]]]
    # For some of the libraries, the symbols that not every system's copy exports.
    private: Mapping[str, list[str]]

    def allowed(self, arch: str) -> set[str]:
        families = self.symbol_versions[arch].items()
        return {f"{family}_{number}" for family, numbers in families for number in numbers}


@functools.cache
def policies(libc: str) -> tuple[Policy, ...]:
    """A C library's policies, oldest first, from the files: auditwheel has no API for them."""
    spec = importlib.util.find_spec("auditwheel")
    home = Path(spec.origin).parent if spec and spec.origin else Path()
    try:
        entries = json.loads((home / "policy" / f"{FAMILIES[libc]}-policy.json").read_bytes())
    except OSError as error:
        raise CannotCheckError(f"auditwheel has no {FAMILIES[libc]} policy; upgrade it") from error
    found = (
        Policy(
            tuple(map(int, re.findall(r"\d+", entry["name"]))),
            frozenset(entry["lib_whitelist"]),
            entry["symbol_versions"],
            entry.get("blacklist", {}),
        )
        for entry in entries
        if entry["lib_whitelist"]
    )
    return tuple(sorted(found, key=lambda policy: policy.version))


def policy_for(libc: str, version: tuple[int, ...] | None) -> Policy:
    """A tag's policy; between two, the newer, so that only what is surely absent is refused."""
    known = policies(libc)
    if libc == "bionic" and version:  # a policy stands for the level that added its libraries
        return next((item for item in reversed(known) if item.version <= version), known[0])
    return next((item for item in known if version and item.version >= version), known[-1])


def split_version(name: str) -> tuple[str, tuple[int, ...]]:
    """A version's family and number, as in `GLIBC_2.17`. `GLIBC_PRIVATE` has no number."""
    match = NUMBERED.fullmatch(name)
    return (match[1], tuple(map(int, match[2].split(".")))) if match else (name, ())


@functools.lru_cache(maxsize=1024)
def is_too_new(name: str, glibc: tuple[int, int], arch: str) -> bool:
    """Whether some system that has this glibc lacks a version of one of its libraries."""
    family, number = split_version(name)
    if family == "GLIBC":
        return number[:2] > glibc
    later = [
        policy.allowed(arch)
        for policy in policies("glibc")
        if policy.version >= glibc and arch in policy.symbol_versions
    ]
    if not later or name in later[0]:
        return False
    newest = max((n for f, n in map(split_version, later[-1]) if f == family), default=())
    return name in later[-1] or bool(newest and number > newest)


def oldest_glibc_with(names: frozenset[str], arch: str) -> tuple[int, int] | None:
    """The oldest manylinux tag under which all of these versions may be required."""
    direct = {(n[0], n[1]) for f, n in map(split_version, names) if f == "GLIBC" and len(n) > 1}
    listed = {(p.version[0], p.version[1]) for p in policies("glibc") if arch in p.symbol_versions}
    for glibc in sorted(direct | listed):
        if not any(is_too_new(name, glibc, arch) for name in names):
            return glibc
    return None

"""Who can install a wheel, in units by which two releases are compared."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from builddoctor.platforms.interpreter import admits
from builddoctor.platforms.tags import Tags

ANY = "any"


class Audience(NamedTuple):
    """One interpreter, such as `cp313t`, on one kind of machine, such as `musllinux aarch64`."""

    python: str
    machine: str

    def __str__(self) -> str:
        return f"{self.python} on {self.machine}"

    @property
    def minor(self) -> int | None:
        """Of Python 3, if the tag names one."""
        match = re.search(r"(?<=[a-z]3)\d+", self.python)
        return int(match[0]) if match else None

    def is_excluded_by(self, requires_python: str | None) -> bool:
        return self.minor is not None and not admits(requires_python, (3, self.minor))


def machines_of(tags: Tags) -> frozenset[str]:
    names = {"glibc": "manylinux", "musl": "musllinux"}
    known = (
        f"{names.get(item.libc or '', item.os_name)} {arch}"
        for item in tags.platforms
        for arch in item.archs
    )
    return frozenset(known) or frozenset(re.sub(r"_\d+", "", tag) for tag in tags.platform_tags)


def audience_of(tags: Tags) -> set[Audience]:
    """Those that its tags name. An open-ended tag counts for its oldest Python alone."""
    marks = {"t" if abi.endswith("t") else "" for abi in tags.abis}
    pythons = [name + mark for name in tags.interpreters for mark in marks]
    return {Audience(python, machine) for python in pythons for machine in machines_of(tags)}


def serves(tags: Tags, user: Audience) -> bool:
    if machines_of(tags).isdisjoint((user.machine, ANY)):
        return False
    own = {item.python for item in audience_of(tags)}
    if user.python in own:
        return True
    is_later = not tags.oldest_python or (user.minor or 0) >= tags.oldest_python[1]
    if any(name.startswith("py3") for name in own):
        return is_later and not re.match(r"[a-z]+2", user.python)
    stable_abi = "abi3t" if user.python.endswith("t") else "abi3"
    return is_later and user.python.startswith("cp") and stable_abi in tags.abis


def predecessor(tags: Tags, earlier: Iterable[Tags]) -> Tags | None:
    """The tags of the earlier wheel that most of this one's users had."""

    def shared(other: Tags) -> tuple[int, int, int]:
        ours = sum(serves(other, user) for user in audience_of(tags))
        theirs = sum(serves(tags, user) for user in audience_of(other))
        return bool(ours) + bool(theirs), not other.pure, len(other.expanded & tags.expanded)

    best = max(earlier, key=shared, default=None)
    return best if best and shared(best)[0] else None

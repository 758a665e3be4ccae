"""An artifact and its members."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from builddoctor.artifacts.storage import Storage, read_whole

if TYPE_CHECKING:
    from packaging.requirements import Requirement

    from builddoctor.artifacts.scan import Contents
    from builddoctor.binaries.facts import Binary
    from builddoctor.platforms.tags import Tags


WINDOWS_SITE = "lib/site-packages/"


class Kind(enum.StrEnum):
    WHEEL = "wheel"
    SDIST = "sdist"
    DIRECTORY = "directory"
    FILE = "file"


@dataclass(eq=False, slots=True)
class Member:
    """One file. `contents` is None until it is scanned; a `--with` member may never be."""

    name: str
    storage: Storage
    mode: int = 0
    contents: Contents | None = None

    @property
    def basename(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def binaries(self) -> tuple[Binary, ...]:
        """Nothing, one binary, or each slice of a universal Mach-O file."""
        return self.contents.binaries if self.contents else ()

    def read(self) -> bytes:
        """Inflate it again: for the few files that a rule needs a second look at."""
        return read_whole(self.storage)


class Metadata(NamedTuple):
    """What a distribution declares. `name` is normalised."""

    name: str
    version: str
    requirements: tuple[Requirement, ...] = ()
    requires_python: str | None = None
    scripts: frozenset[str] = frozenset()


class Defect(NamedTuple):
    """Something wrong with the container or its metadata, found while opening it."""

    topic: str
    message: str
    members: tuple[str, ...] = ()
    fatal: bool = True


@dataclass(eq=False)
class Artifact:
    """`label` is the path as the user gave it. Only wheels have `tags`."""

    label: str
    path: Path
    kind: Kind
    members: dict[str, Member] = field(default_factory=dict)
    sha256: str | None = None
    tags: Tags | None = None
    metadata: Metadata | None = None
    dist_info: str | None = None
    # Member name -> (hash, size), as RECORD spells them.
    record: dict[str, tuple[str, str]] | None = None
    defects: list[Defect] = field(default_factory=list)
    # What could not be listed or read: (what, why).
    gaps: list[tuple[str, str]] = field(default_factory=list)
    # A directory such as dist/, whose wheels are artifacts of their own.
    holds_distributions: bool = False

    @cached_property
    def native(self) -> list[Member]:
        """The members that hold host code. Valid once the artifact is scanned."""
        return [member for member in self.members.values() if member.binaries]

    @property
    def damaged(self) -> bool:
        """Whether it cannot be installed, or not safely."""
        contents = (member.contents for member in self.members.values())
        return any(defect.fatal for defect in self.defects) or any(
            item and item.unreadable for item in contents
        )

    @property
    def project(self) -> str:
        """A name that stays the same from release to release."""
        return self.metadata.name if self.metadata else ""

    def scheme_path(self, member: Member) -> tuple[str, str]:
        """Where a member installs: `site`, `scripts`, `data` or `headers`, and its path there."""
        top, _, rest = member.name.partition("/")
        if self.kind is Kind.WHEEL and top.endswith(".data") and "/" in rest:
            scheme, _, path = rest.partition("/")
            if scheme == "data" and path.lower().startswith(WINDOWS_SITE):
                return "site", path[len(WINDOWS_SITE) :]
            return "site" if scheme in ("purelib", "platlib") else scheme, path
        return "site", member.name

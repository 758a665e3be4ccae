"""An artifact and its members."""

from __future__ import annotations

import configparser
import contextlib
import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from packaging.utils import canonicalize_name

from builddoctor.artifacts.defects import Defect
from builddoctor.artifacts.scan import Contents
from builddoctor.artifacts.storage import Storage, read_whole
from builddoctor.binaries.facts import Binary
from builddoctor.model.errors import CannotCheckError, DamagedError
from builddoctor.model.unchecked import Omission
from builddoctor.platforms.interpreter import admitted_pythons
from builddoctor.platforms.tags import Tags

if TYPE_CHECKING:
    from packaging.requirements import Requirement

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

    def read_or_empty(self) -> bytes:
        """Its bytes, or none: for a caller that gathers hints, as the scan reports damage."""
        try:
            return self.read()
        except (CannotCheckError, DamagedError, OSError):
            return b""


class Metadata(NamedTuple):
    """What a distribution declares. `name` is normalised."""

    name: str
    version: str
    requirements: tuple[Requirement, ...] = ()
    requires_python: str | None = None


@dataclass(eq=False)
class Artifact:
    """A wheel, sdist, directory or file. `label` is its path as the user gave it."""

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
    # What could not be listed, read or downloaded.
    omissions: list[Omission] = field(default_factory=list)
    # A directory such as dist/, whose wheels are artifacts of their own.
    holds_distributions: bool = False
    # A conda package, whose requirements install into the same directories.
    shares_prefix: bool = False
    scan: Callable[[bool], None] | None = None

    def wait(self, *, sources_only: bool = False) -> None:
        """Block until its scan has given every member, or every C and C++ source, its contents."""
        if self.scan:
            self.scan(sources_only)

    @cached_property
    def native(self) -> list[Member]:
        """The members that hold host code."""
        self.wait()
        return [member for member in self.members.values() if member.binaries]

    @property
    def damaged(self) -> bool:
        """Whether it cannot be installed, or not safely."""
        self.wait()
        contents = (member.contents for member in self.members.values())
        return any(defect.prevents_installation for defect in self.defects) or any(
            item and item.unreadable for item in contents
        )

    @property
    def lost(self) -> list[str]:
        """The files that RECORD lists and the archive lacks."""
        return [x for x in self.record or () if x not in self.members and not x.endswith("/")]

    @property
    def project(self) -> str:
        """A name that stays the same from release to release."""
        return self.metadata.name if self.metadata else ""

    @property
    def declared(self) -> set[str]:
        """The names of all its requirements, whatever their markers."""
        requirements = self.metadata.requirements if self.metadata else ()
        return {canonicalize_name(item.name) for item in requirements}

    @cached_property
    def pythons(self) -> list[tuple[int, int]]:
        """The versions of Python on which it installs."""
        return admitted_pythons(self.tags, self.metadata and self.metadata.requires_python)

    @property
    def is_pure(self) -> bool:
        return bool(self.tags and self.tags.pure)

    @cached_property
    def entry_points(self) -> configparser.ConfigParser:
        """A section for each group. Of a malformed file, as much as can be read."""
        member = self.members.get(f"{self.dist_info}/entry_points.txt")
        groups = configparser.ConfigParser(delimiters="=", strict=False, interpolation=None)
        with contextlib.suppress(configparser.Error):
            groups.read_string(member.read_or_empty().decode(errors="replace") if member else "")
        return groups

    @property
    def scripts(self) -> dict[str, str]:
        """The console and GUI scripts, each with its entry point."""
        groups = filter(self.entry_points.has_section, ("console_scripts", "gui_scripts"))
        return dict(item for group in groups for item in self.entry_points.items(group))

    def scheme_path(self, member: Member) -> tuple[str, str]:
        """Where a member installs: `site`, `scripts`, `data` or `headers`, and its path there."""
        top, _, rest = member.name.partition("/")
        if self.kind is Kind.WHEEL and top.endswith(".data") and "/" in rest:
            scheme, _, path = rest.partition("/")
            if scheme == "data" and path.lower().startswith(WINDOWS_SITE):
                return "site", path[len(WINDOWS_SITE) :]
            return "site" if scheme in ("purelib", "platlib") else scheme, path
        return "site", member.name

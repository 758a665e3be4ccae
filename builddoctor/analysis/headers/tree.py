"""An artifact's sources taken together, as the header rules share them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from builddoctor.artifacts.model import Member
from builddoctor.cxx import filenames
from builddoctor.model.errors import CannotCheckError, DamagedError
from builddoctor.rules.subject import Subject

if TYPE_CHECKING:
    from builddoctor.cxx.export_macros import ExportMacro
    from builddoctor.cxx.facts import SourceFacts
    from builddoctor.cxx.includes import IncludeGraph, Includers
    from builddoctor.cxx.syntax.source import Source
    from builddoctor.platforms.targets import Target

# No member's name starts with this, so files from outside the artifact cannot clash with its own.
OUTSIDE = "\0"


class SourceTree:
    """Its own files go by their member names. Those of `--with` and `-I` are only consulted."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._outside_includes: dict[str, str] = {}
        self.sources: dict[str, SourceFacts] = {
            name: member.contents.source
            for name, member in subject.artifact.members.items()
            if member.contents and member.contents.source
        }

    @cached_property
    def asked(self) -> tuple[Target, ...]:
        from builddoctor.platforms.targets import target_named

        return tuple(dict.fromkeys(map(target_named, self._subject.options.targets)))

    @cached_property
    def promised(self) -> tuple[Target, ...]:
        """The targets on which a fault is an error: the wheel's own, and each `--target`."""
        from builddoctor.platforms.targets import targets_of

        tags = self._subject.artifact.tags
        return tuple(dict.fromkeys([*self.asked, *targets_of(tags.platforms if tags else ())]))

    @cached_property
    def members(self) -> dict[str, Member]:
        from builddoctor.artifacts.directory import open_directory

        given = (
            open_directory(path, str(path), keep_aliases=True)
            for path in self._subject.options.include_dirs
        )
        members = dict(self._subject.artifact.members)
        for number, other in enumerate([*self._subject.companions, *given]):
            members |= {f"{OUTSIDE}{number}/{name}": each for name, each in other.members.items()}
        return members

    @cached_property
    def graph(self) -> IncludeGraph:
        from builddoctor.cxx.includes import IncludeGraph

        return IncludeGraph(self.members, self._includes_of)

    @cached_property
    def includers(self) -> Includers:
        from builddoctor.cxx.includes import Includers

        return Includers(self.graph, {path: each.includes for path, each in self.sources.items()})

    @cached_property
    def export_macros(self) -> dict[str, ExportMacro]:
        from builddoctor.cxx.export_macros import discover
        from builddoctor.platforms.targets import WINDOWS

        words = {path: facts.macro_words for path, facts in self.sources.items()}
        return discover(words, self.source, WINDOWS.macros)

    def headers(self) -> Iterator[str]:
        return filter(filenames.is_header, self.sources)

    def data(self, path: str) -> bytes:
        """Empty if it cannot be read, which the scan has reported for the artifact's own files."""
        from builddoctor.cxx.syntax.lexer import as_utf8

        with contextlib.suppress(CannotCheckError, DamagedError, OSError):
            return as_utf8(self.members[path].read())
        return b""

    def source(self, path: str) -> Source:
        """A second, full reading: for the few files that a first look has singled out."""
        from builddoctor.cxx.syntax.source import Source

        try:
            return Source(self.data(path))
        except CannotCheckError as error:
            raise CannotCheckError(f"{shown(path)}: {error}") from error

    def _includes_of(self, path: str) -> list[str]:
        from builddoctor.cxx import prescan

        if path not in self.sources and path not in self._outside_includes:
            self._outside_includes[path] = prescan.includes(self.data(path))
        found = (
            self.sources[path].includes if path in self.sources else self._outside_includes[path]
        )
        return found.split("\n") if found else []


def shown(path: str) -> str:
    return path.partition("/")[2] if path.startswith(OUTSIDE) else path

"""A failure to load, as inspection predicts it or as a run observes it."""

import enum
from collections.abc import Collection
from typing import NamedTuple

from builddoctor.analysis.loading.entries import Entry, Role
from builddoctor.artifacts.model import Member
from builddoctor.loaders.loader import Edge, Status
from builddoctor.system.processes import Death


class Obstacle(enum.Enum):
    """What stops the loading."""

    LIBRARY = enum.auto()
    SYMBOL = enum.auto()
    # A library lacks a symbol version.
    VERSION = enum.auto()
    DYNAMIC_LINKER = enum.auto()
    # The process crashed, ended or hung.
    DEATH = enum.auto()
    OTHER = enum.auto()


class Cause(NamedTuple):
    """An obstacle, the library, symbol, linker or signal that it names, and the loader's words."""

    obstacle: Obstacle
    name: str = ""
    text: str = ""
    # The exception behind those words: pybind11 says only "initialization failed".
    earlier: str = ""

    @property
    def library(self) -> str | None:
        return self.name if self.obstacle is Obstacle.LIBRARY else None


class RunEvidence(NamedTuple):
    """What a run adds to a failure."""

    reproducer: str
    # The wheel's libraries that did load, and the file names of other installed distributions.
    working: Collection[Member] = ()
    neighbours: Collection[str] = ()
    # It is a program that was started in whatever sysroot this machine has.
    emulated: bool = False
    death: Death | None = None
    # The package tried to load the file, and went on without it.
    swallowed: bool = False

    # For an import that fails: the package, and each exception from the last to the first.
    package: str = ""
    is_main: bool = False
    errors: tuple[str, ...] = ()
    # Another distribution's module that raised, and one that was not found.
    raised_in: str | None = None
    absent_module: str | None = None
    # The exception came from a `raise` statement, and not from the interpreter.
    deliberate: bool = False
    # It is a module below a package that does import, and one of the wheel's own that is absent.
    is_submodule: bool = False
    lost_module: str | None = None
    # What the whole run was under.
    emulator: str = ""
    # The import succeeds once this framework has been imported.
    works_after: str | None = None


class LoadFailure(NamedTuple):
    """A package that cannot be imported, or a library or a program that does not load."""

    # The file to blame, and how the loader model loads it, unless it is Python.
    path: str
    entry: Entry | None
    cause: Cause
    # For a library that is not found: where it was to come from, and the model's link to it.
    status: Status | None = None
    edge: Edge | None = None
    # None for a failure that inspection predicts.
    run: RunEvidence | None = None

    @property
    def is_program(self) -> bool:
        return self.entry is not None and self.entry.role is Role.EXECUTABLE

    @classmethod
    def predicted(cls, entry: Entry, edge: Edge) -> "LoadFailure":
        cause = Cause(Obstacle.LIBRARY, edge.need.name)
        return cls(edge.source.file.member.name, entry, cause, edge.status, edge)

"""What every check is given."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from builddoctor.artifacts.model import Artifact
from builddoctor.model.findings import Unchecked
from builddoctor.model.options import Options
from builddoctor.system.pool import Pool

T = TypeVar("T")


@dataclass(eq=False)
class Subject:
    """One scanned artifact, with the `--with` artifacts that are installed beside it."""

    artifact: Artifact
    companions: tuple[Artifact, ...]
    options: Options
    selected: frozenset[str]
    workers: Pool
    # Shows a line of progress on a terminal.
    progress: Callable[[str], None]
    # For `diff`: the release before this one.
    previous: Subject | None = None
    _shared: dict[object, Any] = field(default_factory=dict)

    def shared(self, analysis: Callable[[Subject], T]) -> T:
        """The result of an analysis that several checks use, computed once."""
        if analysis not in self._shared:
            self._shared[analysis] = analysis(self)
        return cast("T", self._shared[analysis])

    def computed(self, analysis: Callable[[Subject], T]) -> T | None:
        """The result of an analysis, if some check has asked for it."""
        return self._shared.get(analysis)

    def unchecked(self, what: str, reason: str, *, required: bool = False) -> Unchecked:
        return Unchecked(self.artifact.label, what, reason, required)

"""The wheels and directories that are installed beside each artifact."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from builddoctor.artifacts import inputs, requirements
from builddoctor.artifacts.model import Artifact, Kind
from builddoctor.artifacts.scanner import Scanner
from builddoctor.engine.requests import INPUTS
from builddoctor.model.english import listing
from builddoctor.model.errors import UsageError
from builddoctor.model.options import Options
from builddoctor.model.unchecked import Omission, Omitted, Unchecked
from builddoctor.platforms.interpreter import exact_python
from builddoctor.rules.wheel.container import describe

if TYPE_CHECKING:
    from builddoctor.smoke.environment.interpreter import Interpreter


class Companions:
    """What `--with`, `--with-deps` and, where nothing is run, `--python` supply."""

    def __init__(
        self,
        options: Options,
        scanner: Scanner,
        scratch: inputs.Scratch,
        progress: Callable[[str], None],
        *,
        is_static: bool,
    ) -> None:
        self._options, self._scanner, self._scratch = options, scanner, scratch
        self._progress, self._is_static = progress, is_static
        self._opened: dict[str, Artifact] = {}
        self._used: set[Artifact] = set()
        self._is_python_used = False
        # For each path that was given: the wheels in it, or itself.
        self._given = {path: self._open_all(path) for path in inputs.expand(options.with_paths)}

    def _open(self, label: str) -> Artifact:
        if label not in self._opened:
            self._opened[label] = inputs.open_one(label, self._scratch, keep_aliases=True)
        return self._opened[label]

    def _open_all(self, label: str) -> list[Artifact]:
        wheels = sorted(Path(label).glob("*.whl")) if Path(label).is_dir() else []
        found = [self._open(str(path)) for path in wheels or [Path(label)]]
        for companion in found:
            if companion.kind is Kind.FILE:
                self._scanner.scan(companion.members.values())
                if not companion.native:
                    raise UsageError(f"--with {companion.label}: it is no wheel and no library")
            if not companion.members:
                reasons = (item.reason for item in companion.omissions)
                causes = [*map(describe, companion.defects), *reasons, "it is empty"]
                raise UsageError(f"--with {companion.label}: {causes[0]}")
        return found

    def of(self, artifact: Artifact) -> list[Artifact]:
        """One of each project. A project of which no version is allowed joins its omissions."""
        builds = defaultdict(list)
        for other in (item for found in self._given.values() for item in found):
            if other.project and other.project == artifact.project:
                self._used.add(other)  # `check dist/* --with dist` gives each wheel its siblings
            elif _shares_platform(artifact, other):
                builds[other.project or other.label].append(other)
        chosen = [found for others in builds.values() if (found := self._best(artifact, others))]
        if self._options.python and self._is_static:
            chosen += self._installed(artifact, chosen)
        if self._options.with_deps and artifact.kind is Kind.WHEEL and artifact.native:
            from builddoctor.artifacts.download.downloader import Downloader

            lowest = self._options.with_deps == "lowest"
            downloader = Downloader(artifact, self._open, self._progress, lowest=lowest)
            chosen += downloader.fetch_all(chosen)
            artifact.omissions += downloader.omissions
        return chosen

    def _best(self, artifact: Artifact, others: list[Artifact]) -> Artifact | None:
        self._used.update(others)
        name = others[0].project
        required = requirements.applicable(artifact, artifact.tags)
        ranges = [item.specifier for item in required if canonicalize_name(item.name) == name]
        allowed = [
            x for x in others if all(r.contains(_version(x), prereleases=True) for r in ranges)
        ]
        if not allowed:
            what, wanted = (
                f"against {listing(x.path.name for x in others)}",
                ",".join(map(str, ranges)),
            )
            artifact.omissions.append(
                Omission(Omitted.REQUEST, name, f"it requires {name}{wanted}", what)
            )
        python = exact_python(artifact.tags)
        return max(
            allowed,
            key=lambda x: (exact_python(x.tags) in (python, None), _version(x)),
            default=None,
        )

    @cached_property
    def _interpreter(self) -> "Interpreter":
        from builddoctor.smoke.environment import interpreter

        return interpreter.probe(
            interpreter.locate(self._options.python), self._scratch(), os.environ
        )

    def _installed(self, artifact: Artifact, given: list[Artifact]) -> list[Artifact]:
        from builddoctor.artifacts.installed import installed_requirements

        if artifact.kind is not Kind.WHEEL or self._interpreter.why_incompatible(artifact):
            return []
        self._is_python_used = True
        found = installed_requirements(artifact, given, self._interpreter.installed)
        return [item for item in found if self._best(artifact, [item])]

    def unused(self) -> Iterator[Unchecked]:
        for path, found in self._given.items():
            if self._used.isdisjoint(found):
                reason = "it is for another platform than every input"
                # A configuration may list one for each platform.
                is_asked = "with_paths" in self._options.asked
                yield Unchecked(INPUTS, f"against {path}", reason, is_asked, Omitted.REQUEST, path)
        if self._options.python and self._is_static and not self._is_python_used:
            what, reason = f"against {self._options.python}", "no input is a wheel that fits it"
            yield Unchecked(INPUTS, what, reason, True, Omitted.REQUEST, self._options.python)


def _version(artifact: Artifact) -> Version:
    try:
        return Version(artifact.metadata.version if artifact.metadata else "0")
    except InvalidVersion:
        return Version("0")


def _shares_platform(artifact: Artifact, other: Artifact) -> bool:
    if not (artifact.tags and artifact.tags.platforms and other.tags and other.tags.platforms):
        return True
    return any(
        ours.os == theirs.os
        and set(ours.archs) & set(theirs.archs)
        and (ours.libc == theirs.libc or None in (ours.libc, theirs.libc))
        for ours in artifact.tags.platforms
        for theirs in other.tags.platforms
    )

"""One run's resources: its workers, its scratch directory and the artifacts it has opened."""

import collections
import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from builddoctor.artifacts import inputs
from builddoctor.artifacts.model import Artifact, Kind
from builddoctor.artifacts.scanner import Scanner
from builddoctor.artifacts.storage import file_digest
from builddoctor.model.errors import UsageError
from builddoctor.model.options import Options
from builddoctor.rules.catalogue import all_rules, selected_rules
from builddoctor.rules.subject import Subject
from builddoctor.rules.wheel.container import describe
from builddoctor.system.pool import Pool

Progress = Callable[[str], None]


class Session(contextlib.ExitStack):
    """Opens and scans a run's inputs. Its subjects can be read until it is closed."""

    def __init__(self, options: Options, progress: Progress | None = None) -> None:
        super().__init__()
        self.options, self._selected = options, selected_rules(options)
        self.progress = progress or (lambda _: None)
        self._companions: dict[str, Artifact] = {}
        self.scratch = functools.cache(self._make_scratch)

    def __enter__(self) -> Self:
        # Entered first so that it is left last, when no worker has a file open in it.
        self._files = self.enter_context(contextlib.ExitStack())
        self._pool = self.enter_context(Pool(self.options.jobs))
        self._scanner = Scanner(self._pool)
        hashers, stop = self.enter_context(ThreadPoolExecutor(1)), threading.Event()
        self.callback(stop.set)
        self._digest = functools.cache(lambda path: hashers.submit(file_digest, path, stop))
        return self

    def _make_scratch(self) -> Path:
        import tempfile

        directory = tempfile.TemporaryDirectory(prefix="builddoctor-", ignore_cleanup_errors=True)
        return Path(self._files.enter_context(directory))

    def subjects(self, labels: Iterable[str]) -> Iterator[Subject]:
        """Each artifact as its scan goes on. Later ones are scanned while the caller judges it."""
        sources = any("headers" in all_rules()[name].families for name in self._selected)
        given = self._given_companions()
        queue: collections.deque[Artifact] = collections.deque()
        for artifact in inputs.open_all(self._hashing(labels), self.scratch):
            digest = None if artifact.kind is Kind.DIRECTORY else self._digest(artifact.label)
            self._scanner.start(artifact, digest, sources=sources)
            queue.append(artifact)
            if len(queue) > 2 * self._pool.jobs:
                yield self._subject(queue.popleft(), given)
        while queue:
            yield self._subject(queue.popleft(), given)

    def _hashing(self, labels: Iterable[str]) -> Iterator[str]:
        """Hashing holds no lock, so it runs while the list of members is being read."""
        for label in labels:
            if os.path.isfile(label):
                self._digest(label)
            yield label

    def _subject(self, artifact: Artifact, given: list[Artifact]) -> Subject:
        self.progress(f"Reading {artifact.path.name}")
        companions = [other for other in given if _installs_beside(artifact, other)]
        if self.options.with_deps and artifact.kind is Kind.WHEEL and artifact.native:
            companions += self._downloaded(artifact, companions)
        return Subject(
            artifact, companions, self.options, self._selected, self._scanner, self.progress
        )

    def _given_companions(self) -> list[Artifact]:
        companions = []
        for label in inputs.expand(self.options.with_paths):
            wheels = sorted(Path(label).glob("*.whl")) if Path(label).is_dir() else []
            companions += [self._companion(str(path)) for path in wheels or [Path(label)]]
        for companion in companions:
            if companion.kind is Kind.FILE:
                self._scanner.scan(companion.members.values())
                if not companion.native:
                    raise UsageError(f"--with {companion.label}: it is no wheel and no library")
            if not companion.members:
                causes = [
                    *map(describe, companion.defects),
                    *(x.reason for x in companion.omissions),
                ]
                raise UsageError(f"--with {companion.label}: {(causes or ['it is empty'])[0]}")
        return companions

    def _companion(self, label: str) -> Artifact:
        if label not in self._companions:
            self._companions[label] = inputs.open_one(label, self.scratch, keep_aliases=True)
        return self._companions[label]

    def _downloaded(self, artifact: Artifact, given: list[Artifact]) -> list[Artifact]:
        from builddoctor.artifacts.download.downloader import Downloader

        lowest = self.options.with_deps == "lowest"
        downloader = Downloader(artifact, self._companion, self.progress, lowest=lowest)
        fetched = downloader.fetch_all(given)
        artifact.omissions += downloader.omissions
        return fetched


def _installs_beside(artifact: Artifact, other: Artifact) -> bool:
    """Whether a companion suits an artifact, in a call that may mix platforms."""
    if artifact.project and artifact.project == other.project:
        return False
    if not (artifact.tags and artifact.tags.platforms and other.tags and other.tags.platforms):
        return True
    return any(
        ours.os == theirs.os
        and set(ours.archs) & set(theirs.archs)
        and (ours.libc == theirs.libc or None in (ours.libc, theirs.libc))
        for ours in artifact.tags.platforms
        for theirs in other.tags.platforms
    )

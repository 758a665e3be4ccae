"""One run's resources: its workers, its scratch directory and the artifacts it has opened."""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Self

from builddoctor.artifacts import inputs, scheduling
from builddoctor.artifacts.model import Artifact, Kind
from builddoctor.artifacts.storage import file_digest
from builddoctor.model.errors import UsageError
from builddoctor.model.options import Options
from builddoctor.rules.subject import Subject
from builddoctor.system.pool import Pool

Progress = Callable[[str], None]
Started = tuple[Artifact, scheduling.Scan, Future[str] | None]


class Session(contextlib.ExitStack):
    def __init__(self, options: Options, progress: Progress | None = None) -> None:
        super().__init__()
        self.options = options
        self.progress = progress or (lambda _: None)
        self._companions: dict[str, Artifact] = {}
        self.scratch = functools.cache(self._make_scratch)

    def __enter__(self) -> Self:
        # Entered first so that it is left last, when no worker has a file open in it.
        self._files = self.enter_context(contextlib.ExitStack())
        self.workers = self.enter_context(Pool(self.options.jobs))
        hashers, stop = self.enter_context(ThreadPoolExecutor(1)), threading.Event()
        self.callback(stop.set)
        self._digest = functools.cache(lambda path: hashers.submit(file_digest, path, stop))
        return self

    def _make_scratch(self) -> Path:
        import tempfile

        directory = tempfile.TemporaryDirectory(prefix="builddoctor-", ignore_cleanup_errors=True)
        return Path(self._files.enter_context(directory))

    def subjects(
        self,
        labels: Iterable[str],
        selected: frozenset[str],
        *,
        sources: bool = False,
        meanwhile: Callable[[Subject], None] | None = None,
    ) -> Iterator[Subject]:
        """Scanned artifacts. Later ones are being scanned while the caller judges each.

        `meanwhile` is given each as soon as its sources are scanned.
        """
        given = self._given_companions()
        queue: collections.deque[Started] = collections.deque()
        for artifact in inputs.open_all(self._hashing(labels), self.scratch):
            scan = scheduling.scan_everything(artifact, self.workers, sources=sources)
            digest = None if artifact.kind is Kind.DIRECTORY else self._digest(artifact.label)
            queue.append((artifact, scan, digest))
            if len(queue) > 2 * self.workers.jobs:
                yield self._finish(queue.popleft(), given, selected, meanwhile)
        while queue:
            yield self._finish(queue.popleft(), given, selected, meanwhile)

    def _hashing(self, labels: Iterable[str]) -> Iterator[str]:
        """Hashing holds no lock, so it runs while the list of members is being read."""
        for label in labels:
            if os.path.isfile(label):
                self._digest(label)
            yield label

    def _finish(
        self,
        started: Started,
        given: list[Artifact],
        selected: frozenset[str],
        meanwhile: Callable[[Subject], None] | None,
    ) -> Subject:
        artifact, scan, digest = started
        self.progress(f"Reading {artifact.path.name}")
        companions = tuple(other for other in given if _installs_beside(artifact, other))
        subject = Subject(artifact, companions, self.options, selected, self.workers, self.progress)
        if meanwhile and not self.options.with_deps:
            scan.wait_for_sources()
            meanwhile(subject)
        scan.wait()
        try:
            artifact.sha256 = digest.result() if digest else None
        except OSError as error:
            if not artifact.gaps:
                artifact.gaps.append(("its SHA-256", str(error)))
        if self.options.with_deps and artifact.kind is Kind.WHEEL and artifact.native:
            subject.companions += tuple(self._downloaded(artifact, list(companions)))
        return subject

    def _given_companions(self) -> list[Artifact]:
        companions = []
        for label in inputs.expand(self.options.with_paths):
            wheels = sorted(Path(label).glob("*.whl")) if Path(label).is_dir() else []
            companions += [self._companion(str(path)) for path in wheels or [Path(label)]]
        for companion in companions:
            if companion.kind is Kind.FILE:
                scheduling.scan_now(companion.members.values(), self.workers)
                if not companion.native:
                    raise UsageError(f"--with {companion.label}: it is no wheel and no library")
            if not companion.members:
                causes = [d.message for d in companion.defects] + [why for _, why in companion.gaps]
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
        return downloader.fetch_all(given)


def _installs_beside(artifact: Artifact, other: Artifact) -> bool:
    """One call may mix platforms, and give each its own build of a dependency."""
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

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
from builddoctor.engine.companions import Companions
from builddoctor.model.options import Options
from builddoctor.rules.catalogue import all_rules, selected_rules
from builddoctor.rules.subject import Subject
from builddoctor.system.pool import Pool

Progress = Callable[[str], None]


class Session(contextlib.ExitStack):
    """Opens and scans a run's inputs. Its subjects can be read until it is closed."""

    def __init__(self, options: Options, progress: Progress | None = None) -> None:
        super().__init__()
        self.options, self._selected = options, selected_rules(options)
        self.progress = progress or (lambda _: None)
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

    @functools.cached_property
    def companions(self) -> Companions:
        runs = self.options.smoke and any(all_rules()[x].executes_code for x in self._selected)
        return Companions(
            self.options, self._scanner, self.scratch, self.progress, is_static=not runs
        )

    def subjects(self, labels: Iterable[str]) -> Iterator[Subject]:
        """Each artifact as its scan goes on. Later ones are scanned while the caller judges it."""
        sources = any("headers" in all_rules()[name].families for name in self._selected)
        companions = self.companions  # a bad --with is refused before any input is read
        queue: collections.deque[Artifact] = collections.deque()
        for artifact in inputs.open_all(self._hashing(labels), self.scratch):
            digest = (
                None
                if artifact.kind is Kind.DIRECTORY
                else self._digest(os.path.abspath(artifact.path))
            )
            self._scanner.start(artifact, digest, sources=sources)
            queue.append(artifact)
            if len(queue) > 2 * self._pool.jobs:
                yield self._subject(queue.popleft(), companions)
        while queue:
            yield self._subject(queue.popleft(), companions)

    def _hashing(self, labels: Iterable[str]) -> Iterator[str]:
        """Hashing holds no lock, so it runs while the list of members is being read."""
        for label in labels:
            if os.path.isfile(label):
                self._digest(os.path.abspath(label))
            yield label

    def _subject(self, artifact: Artifact, given: Companions) -> Subject:
        self.progress(f"Reading {artifact.path.name}")
        companions = given.of(artifact)
        return Subject(
            artifact, companions, self.options, self._selected, self._scanner, self.progress
        )

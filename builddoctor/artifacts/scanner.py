"""Spread the reading of members over the worker pool."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import TypeVar

from builddoctor.artifacts import record
from builddoctor.artifacts.model import Artifact, Kind, Member
from builddoctor.artifacts.scan import Contents, ScanRequest, defined_symbols, scan_batch
from builddoctor.artifacts.storage import CHUNK_BYTES
from builddoctor.cxx.filenames import is_source
from builddoctor.model import limits
from builddoctor.model.unchecked import Omission, Omitted
from builddoctor.system.pool import Pool, WorkerLostError

# Small enough to keep the cores level, large enough that messages cost nothing.
BATCH_BYTES = 8 * limits.MIB
# What handling one member costs, in the time that so many bytes take.
MEMBER_OVERHEAD_BYTES = 16 << 10

T = TypeVar("T")
R = TypeVar("R")
Job = tuple[Member, ScanRequest]
Pending = tuple[list[Job], Future[list[Contents]]]


class Scan:
    """Scanning under way. `wait` puts the results on the members."""

    def __init__(self, jobs: Iterable[Job], pool: Pool) -> None:
        self._pool = pool
        # The largest first: one huge library sets the time for the whole wheel. Small members keep
        # the archive's order, so that one read serves several.
        ordered = sorted(jobs, key=lambda job: job[1].storage.size // CHUNK_BYTES, reverse=True)
        if sum(map(_cost, ordered)) < BATCH_BYTES:  # less than a second worker takes to start
            self._sources, self._others = self._start(ordered), list[Pending]()
            return
        # Sources come early, so that the header rules can run while binaries are scanned.
        others = [job for job in ordered if not job[1].sources]
        self._others = self._start(others[: pool.jobs - 1])
        self._sources = self._start([job for job in ordered if job[1].sources])
        self._others += self._start(others[pool.jobs - 1 :])

    def _start(self, jobs: list[Job]) -> list[Pending]:
        return [(batch, self._submit(batch)) for batch in _batches(jobs)]

    def _submit(self, batch: list[Job]) -> Future[list[Contents]]:
        return self._pool.submit(scan_batch, [request for _, request in batch])

    def wait(self, sources_only: bool = False) -> None:
        self._collect(self._sources)
        self._collect([] if sources_only else self._others)

    def _collect(self, pending: list[Pending]) -> None:
        while pending:
            batch, future = pending.pop()
            try:
                results = future.result()
            except WorkerLostError as error:
                if len(batch) > 1:  # halve it until the culprit is alone
                    halves = batch[: len(batch) // 2], batch[len(batch) // 2 :]
                    pending += [(half, self._submit(half)) for half in halves]
                    continue
                results = [Contents(skipped=str(error))]
            for (member, _), contents in zip(batch, results, strict=True):
                member.contents = contents


class Scanner:
    """The way to have members read in worker processes, where a crash costs only one file."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def start(self, artifact: Artifact, digest: Future[str] | None, *, sources: bool) -> None:
        """Begin the one pass over every member. `Artifact.wait` then puts the results in place."""
        entries, built = artifact.record or {}, artifact.kind is not Kind.SDIST
        jobs = []
        for name, member in artifact.members.items():
            algorithm, as_source = (
                record.algorithm_of(entries.get(name)),
                sources and is_source(name),
            )
            jobs.append(
                (member, ScanRequest(name, member.storage, algorithm, as_source, built, built))
            )
        scan = Scan(jobs, self._pool)

        def wait(sources_only: bool) -> None:
            scan.wait(sources_only)
            try:
                artifact.sha256 = (
                    digest.result() if digest and not sources_only else artifact.sha256
                )
            except OSError as error:
                if not artifact.omissions:
                    artifact.omissions.append(Omission(Omitted.UNREADABLE, "SHA-256", str(error)))

        artifact.scan = wait

    def scan(self, members: Iterable[Member]) -> None:
        """Scan those that have not been: a companion's are read only as they are needed."""
        if fresh := [member for member in dict.fromkeys(members) if member.contents is None]:
            Scan(
                ((item, ScanRequest(item.name, item.storage)) for item in fresh), self._pool
            ).wait()

    def defined_symbols(
        self, member: Member, arch: str, wanted: Iterable[str]
    ) -> Future[frozenset[str]]:
        return self._pool.submit(defined_symbols, member.storage, arch, frozenset(wanted))

    def each(self, function: Callable[[T], R], batches: Iterable[T]) -> Iterator[R]:
        """Start an importable function on every batch at once; the results follow in order."""
        return map(Future.result, [self._pool.submit(function, batch) for batch in batches])


def _cost(job: Job) -> int:
    return job[1].storage.size + MEMBER_OVERHEAD_BYTES


def _batches(jobs: Iterable[Job]) -> Iterator[list[Job]]:
    batch: list[Job] = []
    cost = 0
    for job in jobs:
        batch.append(job)
        cost += _cost(job)
        if cost >= BATCH_BYTES:
            yield batch
            batch, cost = [], 0
    if batch:
        yield batch

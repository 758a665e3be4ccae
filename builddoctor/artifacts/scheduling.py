"""Spread the scanning of members over the workers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from concurrent.futures import Future

from builddoctor.artifacts import record
from builddoctor.artifacts.model import Artifact, Kind, Member
from builddoctor.artifacts.scan import Contents, Request, scan_batch
from builddoctor.cxx.filenames import is_source
from builddoctor.model import limits
from builddoctor.system.pool import Pool, WorkerLostError

# Small enough to keep the cores level, large enough that messages cost nothing.
BATCH_BYTES = 8 * limits.MIB
# What handling one member costs, in the time that so many bytes take.
MEMBER_OVERHEAD_BYTES = 16 << 10

Job = tuple[Member, Request]
Pending = tuple[list[Job], Future[list[Contents]]]


class Scan:
    """Scanning under way. `wait` puts the results on the members."""

    def __init__(self, jobs: Iterable[Job], workers: Pool) -> None:
        self._workers = workers
        # The largest first: one huge library sets the time for the whole wheel.
        ordered = sorted(jobs, key=lambda job: job[1].storage.size, reverse=True)
        if sum(map(_cost, ordered)) < BATCH_BYTES:  # less than a second worker takes to start
            self._sources, self._others = self._start(ordered), list[Pending]()
            return
        others = [job for job in ordered if not job[1].sources]
        self._others = self._start(others[: workers.jobs - 1])
        self._sources = self._start([job for job in ordered if job[1].sources])
        self._others += self._start(others[workers.jobs - 1 :])

    def _start(self, jobs: list[Job]) -> list[Pending]:
        return [(batch, self._submit(batch)) for batch in _batches(jobs)]

    def _submit(self, batch: list[Job]) -> Future[list[Contents]]:
        return self._workers.submit(scan_batch, [request for _, request in batch])

    def wait_for_sources(self) -> None:
        self._collect(self._sources)

    def wait(self) -> None:
        self._collect(self._sources)
        self._collect(self._others)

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


def scan_everything(artifact: Artifact, workers: Pool, *, sources: bool) -> Scan:
    entries = artifact.record or {}
    built = artifact.kind is not Kind.SDIST
    jobs = []
    for name, member in artifact.members.items():
        algorithm = record.algorithm_of(entries.get(name))
        request = Request(
            name, member.storage, algorithm, sources and is_source(name), built, built
        )
        jobs.append((member, request))
    return Scan(jobs, workers)


def scan_now(members: Iterable[Member], workers: Pool) -> None:
    """Scan those of a `--with` artifact's members that turn out to be needed."""
    fresh = [member for member in dict.fromkeys(members) if member.contents is None]
    Scan(((member, Request(member.name, member.storage)) for member in fresh), workers).wait()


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

"""A whole `check`, from paths to a report."""

import os
from collections.abc import Iterable

from builddoctor.artifacts import inputs
from builddoctor.engine.session import Progress, Session
from builddoctor.engine.verdict import Verdict
from builddoctor.model.errors import UsageError
from builddoctor.model.findings import Report
from builddoctor.model.options import Options
from builddoctor.system import processes

StrPath = str | os.PathLike[str]


def run(paths: Iterable[StrPath], options: Options, progress: Progress | None = None) -> Report:
    return examine(paths, options, progress).report()


def examine(paths: Iterable[StrPath], options: Options, progress: Progress | None) -> Verdict:
    labels = inputs.expand(paths)
    if not labels:
        raise UsageError("no path was given")
    verdict = Verdict(options)
    with Session(options, progress) as session:
        # Emulated runs are slow, and each keeps only one core busy.
        with processes.threads(options.jobs) as threads:
            each = threads.map if options.emulate and options.smoke else map
            for examined in each(verdict.examine, session.subjects(labels)):
                verdict.record(examined)
        verdict.add(*session.companions.unused())
    return verdict

"""A whole `check` or `diff`, from paths to a report."""

import dataclasses
import os
from collections.abc import Iterable

from builddoctor.artifacts import inputs
from builddoctor.engine.session import Progress, Session
from builddoctor.engine.verdict import Verdict
from builddoctor.model.errors import UsageError
from builddoctor.model.findings import Report
from builddoctor.model.options import Options
from builddoctor.model.unchecked import Omitted
from builddoctor.system import processes

StrPath = str | os.PathLike[str]


def run(paths: Iterable[StrPath], options: Options, progress: Progress | None = None) -> Report:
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
    return verdict.report()


def compare(
    old: StrPath, new: StrPath, options: Options, progress: Progress | None = None
) -> Report:
    labels = [inputs.expand([path]) for path in (old, new)]
    verdict = Verdict(dataclasses.replace(options, family="diff", select=(), enable=()))
    with Session(verdict.options, progress) as session:
        subjects = list(session.subjects([*labels[0], *labels[1]]))
        subjects = [item for item in subjects if not item.artifact.holds_distributions]
        if len(subjects) != 2:
            raise UsageError(f"diff takes one old and one new artifact, not {len(subjects)} in all")
        before, after = subjects
        if before.artifact.damaged or not before.artifact.members or before.artifact.omissions:
            verdict.judge(before)
            reason = "the old release cannot be read"
            verdict.add(
                after.unchecked(Omitted.UNREADABLE, [before.artifact.label], "changes", reason)
            )
        elif after.artifact.members:
            after.previous = before
        verdict.judge(after)
        verdict.add(*session.companions.unused())
    return verdict.report()

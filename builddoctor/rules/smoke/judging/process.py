"""What a run shows of the process as a whole: its exit, its GIL, and the version it reports."""

from collections.abc import Iterator

from packaging.version import InvalidVersion, Version

from builddoctor.model.english import files, listing
from builddoctor.rules import Finding, Subject, error_if
from builddoctor.rules.smoke.declarations import SMOKE_EXIT, SMOKE_GIL, SMOKE_VERSION
from builddoctor.smoke.observations import Observations


def judge_process(subject: Subject, seen: Observations) -> Iterator[Finding]:
    if seen.bad_exit:
        death, member, modules, is_usual = seen.bad_exit
        yield SMOKE_EXIT.finding(
            subject,
            f"after importing {listing(modules)}, Python's exit {death}",
            [member],
            key="usual" if is_usual else "modules",
            severity=error_if(is_usual and not seen.emulator),
            details={"reproducer": "\n".join(f"import {name}" for name in modules)},
        )
    if seen.needs_gil:
        message = f"loading {files([seen.needs_gil])} turns the GIL of free-threaded Python back on"
        yield SMOKE_GIL.finding(subject, message, [seen.needs_gil])
    declared = subject.artifact.metadata.version if subject.artifact.metadata else None
    for member, said in seen.versions.items():
        if declared and _differ(said, declared):
            message = f"its __version__ is {said}, but the wheel's is {declared}"
            details = {"version": said, "metadata": declared}
            yield SMOKE_VERSION.finding(subject, message, [member], details=details)


def _differ(said: str, declared: str) -> bool:
    try:
        ours, wheels = Version(said.partition("+")[0]), Version(declared)
    except InvalidVersion:  # such as "4.1 (build 7)", which is no claim that can be compared
        return False
    length = len(ours.release)
    is_same_release = (*wheels.release, *[0] * length)[:length] == ours.release
    return not is_same_release or (ours.pre, ours.dev) != (wheels.pre, wheels.dev)

"""Word the failures of the load stage. `rules/loading/failures.py` judges them."""

import re
from collections.abc import Iterator

from builddoctor.analysis.loading.failure import Cause, LoadFailure, Obstacle, RunEvidence
from builddoctor.binaries.demangling import demangle
from builddoctor.model.english import files, listing
from builddoctor.rules import Finding, Sightings, Subject
from builddoctor.rules.fingerprints import released_key
from builddoctor.rules.loading.failures import judge
from builddoctor.rules.smoke.declarations import SMOKE_IMPORT, SMOKE_TEST_BINARY
from builddoctor.smoke.observations import Observations
from builddoctor.system.processes import is_crash


def judge_loading(subject: Subject, seen: Observations) -> Iterator[Finding]:
    """What is not the wheel's fault joins the omissions of `seen`."""
    found = Sightings[tuple[str, str], tuple[LoadFailure, RunEvidence, str]](subject, SMOKE_IMPORT)
    failing = {failure.entry.member for failure in seen.failures if failure.entry}
    for failure in seen.failures:
        run, (severity, reason, kind) = failure.run, judge(subject.loading, failure, failing)
        assert run
        library = failure.cause.library or ""
        if severity:
            rule = SMOKE_TEST_BINARY if failure.is_program else SMOKE_IMPORT
            cause = _key(failure.cause, run), "" if run.is_submodule else run.package
            found.add(cause, failure.path, (failure, run, reason), severity=severity, rule=rule)
            continue
        seen.loading.not_exercised += 1
        if run.is_main:
            seen.blocked = f"{seen.blocked}{f' without {library}' if library else ''}: {reason}"
        else:
            what = f"import {run.package}" if run.package else files([failure.path])
            seen.omit(kind, failure.path, reason, what, library)
    for group in found:
        failure, run, doubt = group.evidence[0]
        verb = "load" if group.rule is SMOKE_IMPORT else "start"
        message = f"{group.who('does', 'do')} not {verb}: {_told(failure.cause, run)}"
        if run.package:
            message = _of_import(failure, run)
            others = [each.package for _, each, _ in group.evidence[1:] if each.is_submodule]
            message += f"; likewise {listing(others)}" if others else ""
        elif run.swallowed:
            message += "; the package hides the error when it is imported"
        message += f"; {doubt}" if doubt else ""
        details, fix = _particulars(failure.cause, run)
        fix, details["reproducer"] = fix if group.rule is SMOKE_IMPORT else None, run.reproducer
        yield group.finding(
            message, key=group.cause[0], fix=fix, details=details, items=[_item(failure, run)]
        )


def judge_lost_modules(subject: Subject, seen: Observations) -> Iterator[Finding]:
    if names := seen.lost_modules:
        message = (
            f"the package tries to import {listing(names)} and hides the failure: the wheel is "
            "tagged for an extension module, but holds no native code"
        )
        yield SMOKE_IMPORT.finding(
            subject,
            message,
            [],
            key=names[0],
            fix="Make the build fail when an extension does not compile, and pack the extension",
            details={
                "module": names[0],
                "absent_module": names[0],
                "reproducer": f"import {names[0]}",
            },
            items=names,
        )


def _item(failure: LoadFailure, run: RunEvidence) -> str:
    """What a baseline tells one way of failing from another by."""
    if failure.cause.name or not run.errors:
        return failure.cause.name or failure.cause.obstacle.name
    return run.absent_module or run.errors[0].partition(":")[0]


def _key(cause: Cause, run: RunEvidence) -> str:
    if run.is_submodule and run.lost_module:
        return run.lost_module
    if run.package and not cause.text:
        return run.package
    if cause.obstacle in (Obstacle.LIBRARY, Obstacle.SYMBOL):
        return cause.name
    text = cause.text
    if cause.obstacle is Obstacle.DYNAMIC_LINKER:
        text = released_key("no_dynamic_linker", cause.name)
    elif death := run.death:
        how = "hangs" if death.status is None else "crashes" if is_crash(death.status) else "ends"
        said = f": {death.last_words}" if death.last_words else ""
        text = released_key(f"library_{how}", cause.name + said)
    elif cause.obstacle is Obstacle.DEATH:
        text = released_key("program_dies", cause.name)
    return re.sub(r"^.*?: |\d+", "", text)


def _told(cause: Cause, run: RunEvidence) -> str:
    if run.death:
        return f"loading it {run.death}"
    return {
        Obstacle.LIBRARY: f"{cause.name} is not found",
        Obstacle.SYMBOL: f"nothing defines {demangle(cause.name)}",
        Obstacle.DYNAMIC_LINKER: f"its loader, {cause.name}, does not exist",
        Obstacle.DEATH: f"it dies of {cause.name} before any test runs",
    }.get(cause.obstacle, cause.text + (f", after {cause.earlier}" if cause.earlier else ""))


def _of_import(failure: LoadFailure, run: RunEvidence) -> str:
    start, cause, errors = f"import {run.package}", failure.cause, run.errors
    if run.works_after:
        return f"{start} fails unless {run.works_after} is imported first: {errors[-1]}"
    if run.death:
        return f"{start} {run.death}" + (f" while loading {failure.path}" if failure.entry else "")
    if not cause.text:
        return f"{start} fails with {errors[0]}" + (f", after {errors[-1]}" if errors[1:] else "")
    culprit = f"{files([failure.path])} does not load: " if failure.entry else ""
    hidden = "" if cause.text in errors[0] else f" (users see only: {errors[0]})"
    return f"{start} fails because {culprit}{_told(cause, run)}{hidden}"


def _particulars(cause: Cause, run: RunEvidence) -> tuple[dict[str, str], str | None]:
    """The details, and the cure if it is not the usual one."""
    if name := run.works_after:
        return {"needs": name}, f"Import {name} in the package before its extension"
    details = {"module": run.package} if run.package else {}
    if cause.text or not run.package:
        details["cause"] = cause.text or _told(cause, run)
    if name := cause.library:
        fix = f"Ship or require {name}, with a search path to it; `builddoctor tree` shows why"
        return details | {"library": name}, fix
    if cause.obstacle is Obstacle.SYMBOL:
        fix = "Export or link what defines it; `builddoctor exports --with-deps newest` shows why"
        return details | {"symbol": cause.name}, fix
    if absent := run.lost_module or run.absent_module:
        details["absent_module"] = absent
    if run.lost_module:
        return details, f"Pack {run.lost_module}, or leave out the modules that import it"
    if run.absent_module:
        return details, f"Require the distribution that has {run.absent_module}, or import it later"
    return details, None

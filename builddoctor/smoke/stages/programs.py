"""Stage 1c: start shipped executables far enough to show that they load, and no further."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from builddoctor.analysis.loading.failure import Cause, Obstacle, RunEvidence
from builddoctor.artifacts.model import Member
from builddoctor.binaries.facts import Binary, Format
from builddoctor.model.unchecked import Omitted
from builddoctor.platforms.systems import DYNAMIC_LINKER
from builddoctor.smoke import load_failures
from builddoctor.smoke.context import SmokeContext
from builddoctor.smoke.observations import CannotRunError
from builddoctor.smoke.runners import qemu
from builddoctor.smoke.runners.native import Runner, is_foreign
from builddoctor.smoke.stages import suites
from builddoctor.smoke.stages.suites import Framework
from builddoctor.system import processes
from builddoctor.system.processes import Finished

# glibc's loader maps and relocates everything, reports what it lacks, and exits before `main`.
TRACE = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_WARN": "1", "LD_BIND_NOW": "1"}
LOADER_COMPLAINT = re.compile(r"version `[^']+' not found|error while loading shared libraries.*")


class Attempt(NamedTuple):
    """A harmless way to start a program: what goes before and after its path, and its variables."""

    launcher: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    variables: tuple[tuple[str, str], ...] = ()


def _attempt(runner: Runner, binary: Binary, path: Path, framework: Framework | None) -> Attempt:
    if binary.format is Format.ELF and not (binary.interpreter or framework):
        raise CannotRunError("static, so there is nothing to load")
    launcher = runner.launcher_for(binary) or qemu.launcher_for(binary)
    loader = binary.interpreter or ""
    if loader.startswith(("/lib", "/system/")) and not launcher and not os.path.exists(loader):
        raise CannotRunError(f"this machine has no {loader}")
    if launcher and loader:
        loader = launcher[2] + loader
    # A package may set a program's mode before it starts it. Started by its loader, it needs none.
    by_loader = (loader,) if binary.interpreter and not os.access(path, os.X_OK) else ()
    if framework:
        return Attempt((*launcher, *by_loader), (framework.listing_option,))
    if DYNAMIC_LINKER.fullmatch(loader.rpartition("/")[2]):
        if launcher:  # or qemu itself would be traced
            settings = (word for pair in TRACE.items() for word in ("-E", "=".join(pair)))
            return Attempt((*launcher, *settings, *by_loader))
        return Attempt(by_loader, variables=tuple(TRACE.items()))
    if "ld-musl-" in loader:
        return Attempt((*launcher, loader, "--list"))
    raise CannotRunError(
        "only a test framework's executable can be started here without running it"
    )


def start_programs(context: SmokeContext) -> None:
    members = [member for member, binary in context.index.binaries.items() if binary.executable]
    places, registered = context.environment.places, suites.registered_with_ctest(context)
    frameworks = {
        x: suites.framework_of(x, places[x.name], is_registered=x.basename in registered)
        for x in members
    }
    with processes.threads(context.plan.jobs) as threads:
        starts = [(x, threads.submit(_start, context, x, frameworks[x])) for x in members]
        runs = []
        for member, start in starts:
            try:
                attempt, done = start.result()
            except CannotRunError as reason:
                context.seen.loading.not_exercised += 1
                context.seen.omit(Omitted.LOAD, member.basename, str(reason))
                continue
            _record(context, member, attempt, done)
            framework = frameworks[member] if context.plan.runs_suites else None
            if framework and member.name in context.seen.loaded:
                runs.append(
                    threads.submit(suites.run_suite, context, member, framework, attempt.launcher)
                )
        failed = [result for run in runs if (result := run.result())]
    context.seen.failed_programs += failed
    context.seen.loading.passed -= len(failed)


def _start(
    context: SmokeContext, member: Member, framework: Framework | None
) -> tuple[Attempt, Finished | None]:
    """How it was started, and how it ended; None if its dynamic linker does not exist."""
    environment = context.environment
    path = environment.places[member.name]
    context.progress(f"Starting {member.basename}")
    attempt = _attempt(environment.runner, context.index.binaries[member], path, framework)
    variables = environment.variables | dict(attempt.variables)
    if os.name == "nt":  # PATH is Windows' library path
        variables["PATH"] = os.path.join(os.environ.get("SYSTEMROOT", ""), "System32")
    command = [*attempt.launcher, str(path), *attempt.arguments]
    try:
        done = processes.run(command, context.plan.case_timeout, variables, environment.workplace)
    except FileNotFoundError:
        return attempt, None
    except OSError as error:
        raise CannotRunError(f"this machine cannot execute it: {error.strerror}") from error
    if done.status is None:
        raise CannotRunError("no list of tests came within --case-timeout")
    return attempt, done


def _record(context: SmokeContext, member: Member, attempt: Attempt, done: Finished | None) -> None:
    binary = context.index.binaries[member]
    cause: Cause | None = Cause(Obstacle.DYNAMIC_LINKER, binary.interpreter or "")
    if done:
        cause = _cause(context, member, done, lists_tests=bool(attempt.arguments))
    if cause is None:
        context.seen.loading.passed += 1
        context.seen.loaded.add(member.name)
        return
    code = context.reproducer(
        _code(context.path_code(member.name), attempt), torch=False, wheel=False
    )
    run = RunEvidence(code, (), context.environment.neighbours, is_foreign(binary))
    context.seen.failures.append(load_failures.observed(member.name, cause, run, context.index))


def _cause(
    context: SmokeContext, member: Member, done: Finished, lists_tests: bool
) -> Cause | None:
    has_crashed, status = (
        processes.is_crash(done.status or 0),
        processes.describe_status(done.status),
    )
    # Any other exit status is the program's own, so it has loaded.
    if lists_tests and done.status not in (1, 127) and not has_crashed:
        return None
    output = context.environment.tidy(done.stdout + done.stderr)
    cause = load_failures.read_cause(f"{output}\n{status}", member.name, context.index)
    if cause.name:
        return None if lists_tests and done.status == 1 else cause
    if complaint := LOADER_COMPLAINT.search(output):
        return cause._replace(text=complaint[0])
    return Cause(Obstacle.DEATH, status) if has_crashed else None


def _code(path: str, attempt: Attempt) -> str:
    words = ", ".join([*map(repr, attempt.launcher), path, *map(repr, attempt.arguments)])
    if attempt.arguments:
        return f"subprocess.run([{words}], env={{}}, check=True)"
    return (
        f"done = subprocess.run([{words}], env={dict(attempt.variables)!r}, "
        "capture_output=True, text=True)\n"
        "said = done.stdout + done.stderr\n"
        "assert not done.returncode, said\n"
        "assert 'not found' not in said and 'undefined' not in said, said"
    )

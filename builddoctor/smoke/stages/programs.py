"""Stage 1c: start shipped executables far enough to show that they load, and no further."""

from __future__ import annotations

import mmap
import os
import platform
import re
import shutil
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from builddoctor.artifacts.model import Member
from builddoctor.binaries.facts import Binary, Format
from builddoctor.model.english import files
from builddoctor.model.findings import Severity
from builddoctor.platforms import architectures
from builddoctor.platforms.file_patterns import TEST_PROGRAM_PATH
from builddoctor.smoke import diagnosis
from builddoctor.smoke.context import SmokeContext
from builddoctor.smoke.diagnosis import Cause
from builddoctor.smoke.observations import Fault, Tally, Topic, certainty
from builddoctor.system import processes

# Text that shows a test framework, and the option with which it only lists its tests.
LISTING_OPTIONS = {
    b"InitGoogleTest": "--gtest_list_tests",
    b"InitGoogleMock": "--gtest_list_tests",
    b"gtest_": "--gtest_list_tests",
    b"--list-reporters": "--list-reporters",
    b"dt-list-test-cases": "--list-test-cases",
}
GLIBC_LOADER = re.compile(r"ld-linux[\w-]*\.so\.\d|ld(?:64)?\.so\.\d")
# glibc's loader maps and relocates everything, reports what it lacks, and exits before `main`.
TRACE = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_WARN": "1", "LD_BIND_NOW": "1"}
LOADER_COMPLAINT = re.compile(r"version `[^']+' not found|error while loading shared libraries.*")


class Attempt(NamedTuple):
    """`launcher` and `arguments` go before and after the program's path."""

    launcher: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    variables: tuple[tuple[str, str], ...] = ()


class NotStartedError(Exception):
    """This machine has no harmless way to start the program."""


def is_foreign(binary: Binary) -> bool:
    host = platform.machine().lower()
    return binary.format is Format.ELF and binary.arch != architectures.canonical(host)


def emulator_for(binary: Binary) -> tuple[str, ...]:
    row = architectures.named(binary.arch)
    name, triple = row.qemu, row.triple
    qemu = shutil.which(f"qemu-{name}") or shutil.which(f"qemu-{name}-static")
    if qemu is None:
        raise NotStartedError(f"starting {binary.arch} programs needs qemu-{name}, from qemu-user")
    for root in filter(None, (os.environ.get("QEMU_LD_PREFIX"), f"/usr/{triple}", "/")):
        if os.path.exists(f"{root}{binary.interpreter}"):
            return qemu, "-L", root
    raise NotStartedError(
        f"qemu-{name} needs {binary.interpreter}; set QEMU_LD_PREFIX to a sysroot"
    )


def _listing_option(member: Member, path: Path) -> str | None:
    if not TEST_PROGRAM_PATH.search(member.name):
        return None
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
        return next(
            (option for sign, option in LISTING_OPTIONS.items() if image.find(sign) >= 0), None
        )


def _attempt(member: Member, binary: Binary, path: Path) -> Attempt:
    if binary.format is Format.ELF and not binary.interpreter:
        raise NotStartedError("static, so there is nothing to load")
    launcher = emulator_for(binary) if is_foreign(binary) else ()
    loader = binary.interpreter or ""
    if loader.startswith(("/lib", "/system/")) and not launcher and not os.path.exists(loader):
        raise NotStartedError(f"this machine has no {loader}")
    if option := _listing_option(member, path):
        return Attempt(launcher, (option,))
    if GLIBC_LOADER.fullmatch(loader.rpartition("/")[2]):
        if launcher:  # or qemu itself would be traced
            return Attempt(
                (*launcher, *(x for pair in TRACE.items() for x in ("-E", "=".join(pair))))
            )
        return Attempt(variables=tuple(TRACE.items()))
    if "ld-musl-" in loader:
        return Attempt((*launcher, f"{launcher[2]}{loader}" if launcher else loader, "--list"))
    raise NotStartedError(
        "only a test framework's executable can be started here without running it"
    )


class Programs:
    def __init__(self, context: SmokeContext, tally: Tally) -> None:
        self.context, self.tally, self.contents = context, tally, context.contents
        self.variables = dict(context.environment.variables)
        if os.name == "nt":  # PATH is Windows' library path
            self.variables["PATH"] = os.path.join(os.environ.get("SYSTEMROOT", ""), "System32")

    def start_all(self) -> None:
        members = [member for member, binary in self.contents.binaries.items() if binary.executable]
        with processes.threads(self.context.options.jobs) as threads:
            outcomes = list(threads.map(self._start, members))
        groups = defaultdict(list)
        for member, (attempt, outcome) in zip(members, outcomes, strict=True):
            verdict = self._judge(member, outcome) if isinstance(outcome, Cause) else outcome
            if verdict is None:
                self.tally.passed += 1
            elif isinstance(verdict, Severity) and isinstance(outcome, Cause):
                groups[outcome.key, verdict].append((member.name, attempt, outcome))
            else:
                self.tally.not_exercised += 1
                library = outcome.library if isinstance(outcome, Cause) else None
                self.context.results.gap(member.basename, verdict, library or "")
        for (key, severity), failures in groups.items():
            (first, attempt, cause), names = failures[0], tuple(item[0] for item in failures)
            message = f"{files(names, 'does', 'do')} not start: {cause}"
            code = self._reproducer(first, attempt)
            self.context.results.faults.append(
                Fault(Topic.PROGRAM, key, severity, message, names, None, code, cause.details)
            )

    def _reproducer(self, name: str, attempt: Attempt) -> str:
        words = [*map(repr, attempt.launcher), self.context.path_code(name)]
        words += map(repr, attempt.arguments)
        code = f"subprocess.run([{', '.join(words)}], env={{}}, check=True)"
        if not attempt.arguments:
            options = f"env={dict(attempt.variables)!r}, capture_output=True, text=True"
            code = (
                f"done = subprocess.run([{', '.join(words)}], {options})\n"
                "said = done.stdout + done.stderr\n"
                "assert not done.returncode, said\n"
                "assert 'not found' not in said and 'undefined' not in said, said"
            )
        return self.context.reproducer(code, torch=False, wheel=False)

    def _start(self, member: Member) -> tuple[Attempt, Cause | str | None]:
        """Why it failed, why it was not started, or None."""
        environment, binary = self.context.environment, self.contents.binaries[member]
        path = environment.places[member.name]
        self.context.progress(f"Starting {member.basename}")
        attempt = Attempt()
        try:
            attempt = _attempt(member, binary, path)
            command = [*attempt.launcher, str(path), *attempt.arguments]
            variables = self.variables | dict(attempt.variables)
            seconds = self.context.options.case_timeout
            done = processes.run(command, seconds, variables, environment.workplace)
        except NotStartedError as reason:
            return attempt, str(reason)
        except FileNotFoundError:
            return attempt, Cause(f"its loader, {binary.interpreter}, does not exist")
        except OSError as error:
            return attempt, f"this machine cannot execute it: {error.strerror}"
        if done.status is None:
            return attempt, "no list of tests came within --case-timeout"
        return attempt, self._failure(
            member, attempt, done.status, environment.tidy(done.stdout + done.stderr)
        )

    def _failure(self, member: Member, attempt: Attempt, status: int, output: str) -> Cause | None:
        # Any other exit status is the program's own, so it has loaded.
        if attempt.arguments and status not in (1, 127) and not processes.is_crash(status):
            return None
        text = f"{output}\n{processes.describe_status(status)}"
        cause = diagnosis.read_cause(
            text, member, self.contents, self.context.environment.neighbours
        )
        if cause.library or cause.symbol:
            return cause if status != 1 or not attempt.arguments else None
        if complaint := LOADER_COMPLAINT.search(output):
            return Cause(complaint[0])
        if processes.is_crash(status):
            return Cause(f"it dies of {processes.describe_status(status)} before any test runs")
        return None

    def _judge(self, member: Member, cause: Cause) -> Severity | str:
        contents, binary = self.contents, self.contents.binaries[member]
        library = cause.library
        if reason := diagnosis.excuse(cause, contents):
            return reason
        if library and library not in contents.shipped:
            if is_foreign(binary) or diagnosis.is_gpu_runtime(library):
                return "in need of a library that is neither in the wheel nor on this machine"
            if diagnosis.is_common_package(library):
                return Severity.WARNING
        elif is_foreign(binary) and "version `" in cause.text:
            return f"the sysroot is too old for it: {cause.text}"
        if member.basename.removesuffix(".exe") in contents.wrappers:
            return Severity.WARNING  # the wrapper may set its library path
        if cause.symbol and not any(cause.symbol in group.names.all for group in binary.imports):
            return Severity.WARNING  # a library's, which is bound only if it is called
        if cause.text.startswith("it dies"):
            return certainty("SIGILL" not in cause.text and not is_foreign(binary))
        is_direct = (
            TEST_PROGRAM_PATH.search(member.name)
            or contents.wheel.scheme_path(member)[0] == "scripts"
        )
        reachable = library is None or library in contents.shipped
        return certainty(
            bool(is_direct) or (reachable and not contents.mentions("LD_LIBRARY_PATH"))
        )

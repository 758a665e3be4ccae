"""Stage 1b: load each native library directly, since packages swallow load errors."""

from __future__ import annotations

import re
from collections import defaultdict

from builddoctor.artifacts.model import Member
from builddoctor.model.english import files
from builddoctor.model.findings import Severity
from builddoctor.smoke import diagnosis
from builddoctor.smoke.context import SmokeContext
from builddoctor.smoke.diagnosis import Cause, LoadFailure
from builddoctor.smoke.observations import Fault, Topic
from builddoctor.smoke.stages import imports
from builddoctor.smoke.stages.imports import IMPORT, Imported
from builddoctor.smoke.supervisor import Reply

LOAD = "loading.load_library"
PYTHON_SPECIFIC = re.compile(r"\.(?:cpython-|cp\d|pypy)[^.]*\.(?:so|pyd)$")


class Libraries:
    def __init__(self, context: SmokeContext, state: Imported) -> None:
        self.context, self.state, self.contents = context, state, context.contents
        suffixes = tuple(context.environment.extension_suffixes)
        specific = tuple(filter(PYTHON_SPECIFIC.search, suffixes))
        self.modules = {
            member: self.contents.module_name(member, suffixes)
            for member, binary in self.contents.binaries.items()
            if not binary.executable and member.name in context.environment.places
        }
        for member in list(self.modules):
            if PYTHON_SPECIFIC.search(member.name) and not member.name.endswith(specific):
                context.results.gap(member.basename, "built for another version of Python")
                del self.modules[member]
            elif self.contents.links_torch(member) and not state.has_torch:
                context.results.gap(
                    member.basename, "in need of torch, which is not installed here"
                )
                del self.modules[member]
        self.swallowed = {member for member in self.modules if state.loads.get(member.name)}
        self.loaded = {m for m in self.modules if state.loads.get(m.name, "") is None}
        self.failures: dict[Member, LoadFailure] = {}

    def is_entry(self, member: Member) -> bool:
        """Whether it must load on its own account, not only through a binary that needs it."""
        return (
            bool(self.modules[member])
            or member in self.swallowed
            or (not self.contents.is_dependency(member))
        )

    def load_all(self) -> None:
        def order(member: Member) -> tuple[bool, bool, str]:
            return member not in self.swallowed, not self.modules[member], member.name

        entries = sorted(filter(self.is_entry, self.modules), key=order)
        for member in entries:
            if member not in self.loaded:
                self._try(member)
        # One may load only after another, which its package imports first.
        for failure in list(self.failures.values()):
            if failure.cause.library in self.contents.shipped and not failure.swallowed:
                self._try(failure.member)
        reached = {
            self.contents.shipped.get(name)
            for member in self.loaded
            for name in self.contents.all_needs(member)
        }
        working = set(self.loaded)
        for member in self.modules:
            if member in reached and member not in self.failures:
                self.loaded.add(member)
            elif not self.is_entry(member) and member not in self.loaded:
                self._try_dependency(member)
        self.context.supervisor.unconfirmed.clear()
        self.context.loading.passed += len(self.loaded)
        self._report(working)
        if self.failures and not working:
            self.state.blocked = "none of its libraries loads here"

    def look_for_hidden_cause(self) -> None:
        """The package may have hidden a failure in a loader that is not watched, such as cffi's."""
        for member, module in self.modules.items():
            if not module and self.is_entry(member) and member not in self.loaded:
                self._try(member)
        self.context.supervisor.unconfirmed.clear()
        self._report(self.loaded)

    def _ask_load(self, member: Member) -> Reply:
        path = str(self.context.environment.places[member.name])
        return imports.absorb(self.state, self.context.supervisor.case(LOAD, path=path))

    def _try_dependency(self, member: Member) -> None:
        """Whatever needs it has been judged already, so only a success tells anything."""
        needed_by_failure = any(
            member.basename in self.contents.all_needs(other) for other in self.failures
        )
        if not needed_by_failure and imports.succeeded(self._ask_load(member)):
            self.loaded.add(member)
        else:
            self.context.loading.not_exercised += 1

    def _try(self, member: Member) -> None:
        context, module = self.context, self.modules[member]
        context.progress(f"Loading {member.basename}")
        self.failures.pop(member, None)
        self.state.loads.pop(member.name, None)
        registrations = self.state.registrations
        reply = (
            imports.ask_import(context, self.state, module) if module else self._ask_load(member)
        )
        if module and not imports.succeeded(reply) and not self._is_its_own(member, reply):
            # Something else that its import needs has failed, such as an optional dependency.
            module, reply = None, self._ask_load(member)
        if not imports.succeeded(reply):
            self.failures[member] = self._failure(member, reply)
            if "TLS" in self.failures[member].cause.text and context.supervisor.worker.cases > 1:
                context.supervisor.restart()  # the libraries before it have used that up
                self._try(member)
            return
        self.loaded.add(member)
        if self.state.registrations > registrations or self._may_add_kernels(member):
            if module:
                context.keep(IMPORT, f"import {module}", name=module)
            else:
                line = f"ctypes.CDLL({context.path_code(member.name)})"
                context.keep(LOAD, line, path=str(context.environment.places[member.name]))

    def _may_add_kernels(self, member: Member) -> bool:
        return self.contents.links_torch(member) and not self.contents.is_torch

    def _is_its_own(self, member: Member, reply: Reply) -> bool:
        if reply.death:
            return reply.journal.get("loading") == member.name
        text = self.state.loads.get(member.name)
        # A module that is imported out of turn may find its package half made.
        return bool(text) and not reply.value["absent_module"] and "partially init" not in str(text)

    def _failure(self, member: Member, reply: Reply) -> LoadFailure:
        environment = self.context.environment
        if reply.death:
            cause = Cause(f"loading it {reply.death}")
        else:
            text = environment.tidy(self.state.loads.get(member.name) or reply.value["errors"][0])
            cause = diagnosis.read_cause(text, member, self.contents, environment.neighbours)
        is_module, crashed = bool(self.modules[member]), reply.death is not None
        return LoadFailure(member, cause, is_module, member in self.swallowed, crashed)

    def _report(self, working: set[Member]) -> None:
        context = self.context
        groups: dict[tuple[str, Severity], list[LoadFailure]] = defaultdict(list)
        for member, failure in self.failures.items():
            verdict = diagnosis.judge(
                failure, working, self.contents, context.environment.neighbours
            )
            if isinstance(verdict, Severity):
                groups[failure.cause.key, verdict].append(failure)
            else:
                context.loading.not_exercised += 1
                context.results.gap(member.basename, verdict, failure.cause.library or "")
        for (key, severity), failures in groups.items():
            first, names = failures[0], tuple(failure.member.name for failure in failures)
            message = f"{files(names, 'does', 'do')} not load: {first.cause}"
            if first.swallowed:
                message += "; the package hides the error when it is imported"
            module = self.modules[first.member]
            line = f"import {module}" if module else f"ctypes.CDLL({context.path_code(names[0])})"
            torch = self.contents.links_torch(first.member)
            code = context.reproducer(line, torch=torch)
            context.results.faults.append(
                Fault(Topic.IMPORT, key, severity, message, names, None, code, first.cause.details)
            )

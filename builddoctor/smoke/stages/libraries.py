"""Stage 1b: load each native library directly, since packages swallow load errors."""

import re
from collections.abc import Iterable

from builddoctor.analysis.loading.failure import Cause, Obstacle, RunEvidence
from builddoctor.artifacts.model import Member
from builddoctor.model.unchecked import Omitted
from builddoctor.platforms.file_patterns import extension_name
from builddoctor.smoke import load_failures
from builddoctor.smoke.context import SmokeContext, trouble
from builddoctor.smoke.worker.messages import Import, Load, LoadReport
from builddoctor.system.processes import Death, describe_status

# The file was loaded, and then its initialiser raised.
RAISED = re.compile(r"\w+(?:Error|Exception): ")


class Libraries:
    """The wheel's extension modules and shared libraries, and which of them have loaded."""

    def __init__(self, context: SmokeContext) -> None:
        self.context, self.index = context, context.index
        suffixes = context.environment.extension_suffixes
        # For each: the name under which it is imported, if it is.
        self.modules: dict[Member, str | None] = {}
        for member, binary in self.index.binaries.items():
            name = extension_name(member.name)
            if binary.executable or member.name not in context.environment.places:
                continue
            if (
                name
                and not name.tag.startswith("abi3")
                and not any(name.tag in x for x in suffixes)
            ):
                context.seen.omit(
                    Omitted.LOAD, member.basename, "built for another version of Python"
                )
            elif not context.torch_version and self.index.links_torch(member):
                reason = "in need of torch, which is not installed here"
                context.seen.omit(Omitted.LOAD, member.basename, reason)
            else:
                self.modules[member] = self.index.module_name(member, suffixes)
        self.swallowed = {member for member in self.modules if context.loads.get(member.name)}
        self.loaded = {m for m in self.modules if context.loads.get(m.name, "") is None}
        self.untried: set[Member] = set()
        self.failures: dict[Member, tuple[Cause, Death | None]] = {}

    def _is_entry(self, member: Member) -> bool:
        """Whether it must load on its own account, not only through a binary that needs it."""
        return member in self.swallowed or not self.index.is_dependency(member)

    def load_all(self) -> None:
        def order(member: Member) -> tuple[bool, bool, str]:
            return member not in self.swallowed, not self.modules[member], member.name

        for member in sorted(filter(self._is_entry, self.modules), key=order):
            if member not in self.loaded:
                self._try(member)
        # One may load only after another, which its package imports first.
        for member, (cause, _) in list(self.failures.items()):
            may_be_early = self.index.model.shipped(cause.library or "") or RAISED.match(cause.text)
            if may_be_early and member not in self.swallowed:
                self._try(member)
        working, tally = set(self.loaded), self.context.seen.loading
        reached, lost = map(self._with_dependencies, (working, self.failures))
        for member in self.modules:
            if member in reached or member in self.failures:
                tally.passed += member not in self.failures
            # Whatever needs it has been tried already, so only a success tells anything.
            elif (
                member in lost
                or member in self.untried
                or trouble(self.context.load(self._by_path(member)))
            ):
                tally.not_exercised += 1
            else:
                tally.passed += 1
        self.context.seen.loaded |= {member.name for member in working}
        self._record(working)
        if self.failures and not working:
            self.context.seen.blocked = "none of its libraries loads here"

    def look_for_hidden_cause(self) -> None:
        """The package may have hidden a failure in a loader that is not watched, such as cffi's."""
        for member, module in self.modules.items():
            if not module and self._is_entry(member) and member not in self.loaded:
                self._try(member)
        self._record(self.loaded)

    def _with_dependencies(self, members: Iterable[Member]) -> set[Member]:
        return {other for member in members for other in self.index.entry(member).loader.images}

    def _by_path(self, member: Member) -> Load:
        return Load(str(self.context.environment.places[member.name]))

    def _line(self, member: Member, module: str | None) -> str:
        return (
            f"import {module}" if module else f"ctypes.CDLL({self.context.path_code(member.name)})"
        )

    def _try(self, member: Member) -> None:
        context, module = self.context, self.modules[member]
        context.progress(f"Loading {member.basename}")
        self.failures.pop(member, None)
        context.loads.pop(member.name, None)
        registrations = context.registrations
        result = context.load(Import(module) if module else self._by_path(member))
        if module and trouble(result) and not self._is_its_own(member, result):
            # Something else that its import needs has failed, such as an optional dependency.
            module, result = None, context.load(self._by_path(member))
        if isinstance(result, Death):
            self.failures[member] = Cause(Obstacle.DEATH, describe_status(result.status)), result
        elif result.errors:
            text = context.environment.tidy(context.loads.get(member.name) or result.errors[0])
            cause = load_failures.read_cause(text, member.name, self.index, result.errors)
            if module and cause.obstacle is Obstacle.OTHER and self._is_prepared_for(member):
                return
            self.failures[member] = cause, None
            if "TLS" in text and context.supervisor.worker.cases > 1:
                context.supervisor.restart()  # the libraries before it have used that up
                self._try(member)
        else:
            self.loaded.add(member)
            may_add_kernels = not self.index.is_torch and self.index.links_torch(member)
            if context.registrations > registrations or may_add_kernels:
                request = Import(module) if module else self._by_path(member)
                context.keep(request, self._line(member, module))

    def _is_prepared_for(self, member: Member) -> bool:
        """Whether it needs what the module that imports it does first, such as `import tkinter`."""
        context = self.context
        for importer in () if member in self.swallowed else self.index.importers_of(member)[:1]:
            context.loads.pop(member.name, None)
            context.supervisor.restart()
            cause = trouble(context.load(Import(importer)))
            if context.loads.get(member.name, "") is None:
                self.loaded.add(member)
                return True
            if cause and member.name not in context.loads:
                reason = "only for a module that is not importable here"
                context.seen.omit(Omitted.MODULE, member.basename, reason, detail=cause[:120])
                self.untried.add(member)
                return True
        return False

    def _is_its_own(self, member: Member, result: LoadReport | Death) -> bool:
        if isinstance(result, Death):
            return self.context.died_in == member.name
        text = self.context.loads.get(member.name) or ""
        if result.raised_in and RAISED.match(text):
            return False
        # A module that is imported out of turn may find its package half made.
        return bool(text) and not result.absent_module and "partially init" not in text

    def _record(self, working: set[Member]) -> None:
        context, neighbours = self.context, self.context.environment.neighbours
        context.supervisor.unconfirmed.clear()
        # A library that the package loads first is not found because that one has failed.
        preloaded = {member.basename for member in self.swallowed & self.failures.keys()}
        for member, (cause, death) in self.failures.items():
            if cause.library in preloaded:
                context.seen.loading.not_exercised += 1
                continue
            line, swallowed = self._line(member, self.modules[member]), member in self.swallowed
            code = context.reproducer(line, torch=self.index.links_torch(member))
            run = RunEvidence(code, working, neighbours, death=death, swallowed=swallowed)
            run = run._replace(deliberate=bool(RAISED.match(cause.text)))
            context.seen.failures.append(
                load_failures.observed(member.name, cause, run, self.index)
            )

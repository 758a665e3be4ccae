"""What the stages of one wheel's smoke run share."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from os.path import basename, normpath
from typing import Any

from builddoctor.artifacts.model import Kind
from builddoctor.model import limits
from builddoctor.model.errors import CannotCheckError
from builddoctor.smoke import reproducers
from builddoctor.smoke.environment.installation import Environment
from builddoctor.smoke.observations import Observations, SmokePlan
from builddoctor.smoke.supervisor import Reply, Supervisor
from builddoctor.smoke.wheel_index import WheelIndex
from builddoctor.smoke.worker.messages import Import, Load, LoadReport, Request, Watch
from builddoctor.smoke.worker.outcomes import Fault
from builddoctor.system.processes import Death

SCHEME_KEYS = {"site": "platlib", "scripts": "scripts"}


@dataclass
class SmokeContext:
    """An installed wheel, the worker that runs it, and what has been seen so far."""

    index: WheelIndex
    environment: Environment
    supervisor: Supervisor
    plan: SmokePlan
    seen: Observations
    progress: Callable[[str], None]
    # What a reproducer must run first to have the wheel's ops.
    preamble: list[str] = field(default_factory=list)
    # The packages that have been imported.
    imported: list[str] = field(default_factory=list)
    # Imports that work alone, and kill a process that holds the other packages.
    clashing: set[Request[Any]] = field(default_factory=set)
    # As of the last import or load. `loads` holds why each library failed, or None.
    loads: dict[str, str | None] = field(default_factory=dict)
    torch_version: str | None = None
    registrations: int = 0
    # The member that was being loaded when the worker last died.
    died_in: str | None = None
    # The main package failed, and no loader said why.
    is_unexplained: bool = False

    @property
    def first_time_seconds(self) -> float:
        """The time allowed for a request that may import torch or start a device."""
        return self.plan.case_timeout + limits.START_SECONDS

    @property
    def slow_seconds(self) -> float:
        return self.plan.case_timeout * limits.SLOW_FACTOR

    @property
    def watch(self) -> Watch:
        """What has a process track the wheel's files, once the manifest has been written."""
        manifest = self.environment.scratch / "members.json"
        return Watch(str(manifest), tracks_ops=not self.index.is_torch)

    def new_directory(self) -> str:
        return tempfile.mkdtemp(dir=self.environment.scratch)

    def load(self, request: Import | Load) -> LoadReport | Death:
        uses_torch = self.index.needs_torch or "torch" in self.index.wheel.declared
        is_slow = (uses_torch or request == Import("torch")) and not self.torch_version
        reply = self.supervisor.case(request, self.first_time_seconds if is_slow else None)
        if reply.death and isinstance(request, Import):
            reply = self._alone(request) or reply
        if isinstance(report := reply.result, LoadReport):
            self.loads |= report.loads
            self.seen.needs_gil = self.seen.needs_gil or report.needs_gil
            self.torch_version, self.registrations = report.torch_version, report.registrations
            return replace(report, errors=tuple(map(self.environment.tidy, report.errors)))
        if reply.death is None:
            raise CannotCheckError(reply.trouble)
        self.died_in, file = reply.loading, reply.death.file
        if not file:
            return reply.death
        holders = (x for x, path in self.environment.places.items() if str(path) == normpath(file))
        member = next(holders, None)
        self.died_in = member or self.died_in
        words = f"{reply.death.last_words} in {basename(file)}"
        # It keeps a `file` only if that is not the wheel's.
        return reply.death._replace(last_words=words, file="" if member else basename(file))

    def _alone(self, request: Import) -> Reply[LoadReport] | None:
        """Its import without the wheel's other packages, if that works: two builds may clash."""
        if all(request.name.startswith(f"{name}.") for name in self.imported):
            return None
        with Supervisor(self.environment, self.supervisor.seconds) as bare:
            bare.setup.append(self.watch)
            bare.setup += [Import("torch")] if self.torch_version else []
            reply = bare.ask(request, self.first_time_seconds)
        if not isinstance(reply.result, LoadReport) or reply.result.errors:
            return None
        self.clashing.add(request)
        return reply

    def keep(self, request: Request[Any], line: str = "") -> None:
        """Have later workers, and reproducers, repeat a request that has succeeded."""
        if request in self.clashing:
            return
        if request not in self.supervisor.setup:
            self.supervisor.extend_setup(request)
        if line and line not in self.preamble:
            self.preamble.append(line)

    def path_code(self, member: str) -> str:
        """An expression for where a member is, in any environment that holds the wheel."""
        wheel = self.index.wheel
        if wheel.kind is not Kind.WHEEL:
            return repr(wheel.label if wheel.kind is Kind.FILE else f"{wheel.label}/{member}")
        kind, path = wheel.scheme_path(wheel.members[member])
        return f"sysconfig.get_path({SCHEME_KEYS.get(kind, 'data')!r}) + {'/' + path!r}"

    def reproducer(self, code: str, *, torch: bool = True, wheel: bool = True) -> str:
        imports = [*(["import torch"] if torch else []), *(self.preamble if wheel else [])]
        return reproducers.script(imports, code)

    def completed(self, fault: Fault, *, wheel: bool = True) -> Fault:
        """With a whole script for its code, and without the paths that differ from run to run."""
        code = self.reproducer(fault.code, wheel=wheel)
        return replace(fault, text=self.environment.tidy(fault.text), code=code)


def trouble(result: LoadReport | Death) -> str | None:
    """What went wrong in an import or a load, if anything did."""
    return str(result) if isinstance(result, Death) else next(iter(result.errors), None)

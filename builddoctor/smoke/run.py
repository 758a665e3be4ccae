"""One artifact's smoke runs: where each takes place, and the environment for it."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from builddoctor.analysis.loading.failure import LoadFailure
from builddoctor.analysis.loading.simulation import Simulation
from builddoctor.artifacts.download.resolver import UnresolvableError
from builddoctor.artifacts.model import Artifact, Kind
from builddoctor.binaries.facts import Format
from builddoctor.model.english import listing
from builddoctor.model.errors import CannotCheckError
from builddoctor.model.unchecked import Omission, Omitted
from builddoctor.platforms.devices import kind_of
from builddoctor.smoke import machines
from builddoctor.smoke.context import SmokeContext
from builddoctor.smoke.environment import installation, interpreter, variables
from builddoctor.smoke.environment.fetched import Fetched
from builddoctor.smoke.environment.installation import Environment
from builddoctor.smoke.machines import Machine
from builddoctor.smoke.observations import CannotRunError, Observations, SmokePlan, Tally
from builddoctor.smoke.runners import qemu
from builddoctor.smoke.runners.native import Runner, is_foreign
from builddoctor.smoke.runners.wine import Wine
from builddoctor.smoke.stages.programs import start_programs
from builddoctor.smoke.stages.sequence import run_stages
from builddoctor.smoke.supervisor import Supervisor
from builddoctor.smoke.wheel_index import HOST_FORMAT, WheelIndex

ELSEWHERE = "pass --emulate, run it where it installs, or name a fitting interpreter with --python"
Progress = Callable[[str], None]


def run_everywhere(
    model: Simulation, plan: SmokePlan, progress: Progress
) -> Iterator[Observations]:
    """What was seen on each machine. A run keeps what it had observed before a stage raised."""
    try:
        places = _machines(model.artifact, plan)
    except (CannotRunError, CannotCheckError) as reason:
        yield _not_run(Observations(), reason)
        return
    while places:
        machine = places.pop(0)
        seen = Observations(is_repeat=machine.is_repeat)
        try:
            _Run(model, plan, machine, seen, progress).start()
        except UnresolvableError as reason:
            if later := machines.later_python(model.artifact, machine):
                cure = f"its requirements need Python {later} or later; say so in requires-python"
                yield _not_run(seen, CannotCheckError(cure))
                places = [
                    each._replace(python=later) if each.python == machine.python else each
                    for each in (machine, *places)
                ]
                continue
            # The newest Python is often ahead of the requirements.
            is_extra = machine.python is not None and machine.python.minor is None
            _not_run(seen, CannotRunError(reason) if is_extra else reason)
        except (CannotRunError, CannotCheckError, OSError) as reason:
            _not_run(seen, reason)
        yield seen
        # Where it cannot even be tried, another Python or processor would say the same.
        if not (machine.is_repeat or machine.has_lowest or seen.devices or seen.failures):
            return


def _not_run(seen: Observations, reason: Exception) -> Observations:
    kind = Omitted.SMOKE_UNFIT if isinstance(reason, CannotRunError) else Omitted.SMOKE_FAILED
    seen.omit(kind, "", str(reason), seen.whole_run)
    return seen


def _machines(artifact: Artifact, plan: SmokePlan) -> list[Machine]:
    if artifact.kind is not Kind.WHEEL or artifact.tags is None:
        return [Machine()]
    if plan.emulate:
        found = machines.for_promises(artifact, artifact.tags, plan.cpus, _users_python(plan))
    else:
        found = list(machines.for_this_machine(artifact, plan.cpus))
    if not (plan.lowest and (plan.fresh or plan.emulate) and artifact.declared):
        return found
    if not plan.newest:
        return [machine._replace(has_lowest=True) for machine in found]
    return [*found, found[0]._replace(has_lowest=True, is_repeat=True)]


def _users_python(plan: SmokePlan) -> machines.Python:
    with installation.scratch_directory() as scratch:
        found = interpreter.probe(
            interpreter.locate(plan.python), scratch, variables.for_tools(scratch)
        )
    is_free_threaded = found.tags[0].split("-")[1].endswith("t")
    return machines.Python(int(found.markers["python_version"].partition(".")[2]), is_free_threaded)


class _Run:
    def __init__(
        self,
        model: Simulation,
        plan: SmokePlan,
        machine: Machine,
        seen: Observations,
        progress: Progress,
    ) -> None:
        self.artifact, self.companions = model.artifact, model.site.companions
        self.plan, self.machine, self.seen, self.progress = plan, machine, seen, progress
        self.index = WheelIndex(model, Format.PE if machine.os == "windows" else HOST_FORMAT)

    def start(self) -> None:
        python = interpreter.locate(self.plan.python)
        self.seen.machine = _described(self.machine)
        with installation.scratch_directory() as scratch:
            settings = variables.for_wheel(scratch, self.index.must_find_itself)
            place = Environment(scratch, python, settings, runner=self._runner(scratch))
            if self.artifact.kind is not Kind.WHEEL:
                self._in_place(place)
            elif self.machine.python:
                self._on_fetched(place)
            else:
                self._on_users(place)

    def _runner(self, scratch: Path) -> Runner:
        if self.machine.os == "windows":
            return Wine(scratch)
        return qemu.Qemu(self.machine.cpu, scratch) if self.machine.cpu else Runner()

    def _probe(self, place: Environment) -> interpreter.Interpreter:
        return interpreter.probe(place.python, place.scratch, variables.for_tools(place.scratch))

    def _on_users(self, place: Environment) -> None:
        wheel, tags = self.artifact, self.artifact.tags
        if tags is None:
            raise CannotRunError("its name has no tags, so it cannot be installed")
        if tags.platforms and all(each.format is not HOST_FORMAT for each in tags.platforms):
            raise CannotRunError(f"it is for another operating system; {ELSEWHERE}")
        base = self._probe(place)
        if incompatible := base.why_incompatible(wheel):
            self._stages(place, _start_foreign_programs)
            raise CannotRunError(f"{incompatible}; {ELSEWHERE}")
        self.progress(f"Installing {wheel.path.name}")
        lowest = self.machine.has_lowest
        installation.install(
            wheel, self.companions, base, place, fresh=self.plan.fresh or lowest, lowest=lowest
        )
        self._stages(place, run_stages)

    def _on_fetched(self, place: Environment) -> None:
        wheel, machine, base = self.artifact, self.machine, self._probe(place)
        is_own = not (
            machine.is_emulated or machine.is_repeat or machine.has_lowest or self.plan.fresh
        )
        is_same = base.markers["python_version"] == str(machine.python) or not wheel.native
        # The user's own torch may be the one for this machine's accelerator.
        if (
            is_own
            and is_same
            and not (base.why_incompatible(wheel) or base.unmet([wheel], base.installed))
        ):
            self.machine, self.seen.machine = Machine(), ""
            self._on_users(place)
            return
        fetched = Fetched(machine, place, self.progress)
        wheels = installation.wheels_with(
            wheel, self.companions, lambda x: _fits(x, fetched.python)
        )
        fetched.install(wheels, self.index.must_find_itself)
        installation.offer_tools(wheels, place, base.installed, is_fresh=True)
        if (version := base.markers["python_version"]) != str(fetched.python):
            place.tools_python = version
        self.machine = machine._replace(python=fetched.python, glibc=fetched.glibc)
        self._stages(place, run_stages)

    def _in_place(self, place: Environment) -> None:
        """A build tree's, an archive's or a file's programs; or an installed package."""
        seen, plan = self.seen, self.plan
        if self.index.is_package:
            self._stages(
                installation.link_package(self.artifact, self._probe(place), place), run_stages
            )
            return
        if not (plan.programs and any(each.executable for each in self.index.binaries.values())):
            raise CannotRunError("it is no wheel or package, and holds no program for this system")
        installation.use_in_place(self.artifact, place)
        self._stages(place, start_programs)
        if seen.loading.passed or seen.failures or seen.failed_programs:
            seen.devices["cpu"] = seen.loading
        else:
            seen.blocked = "none of its programs can be started here"
        _leave_out_tests(seen, plan, "they need a wheel or a package")

    def _stages(self, place: Environment, stages: Callable[[SmokeContext], None]) -> None:
        seen, runner, plan = self.seen, place.runner, self._plan(place.runner)
        seen.machine, seen.emulator = _described(self.machine, self._lowest(place)), runner.name
        with runner.started(place.variables) as settings:
            place.variables = settings
            with Supervisor(place, plan.case_timeout) as supervisor:
                try:
                    stages(SmokeContext(self.index, place, supervisor, plan, seen, self.progress))
                finally:
                    _excuse(seen, runner)

    def _lowest(self, place: Environment) -> list[str]:
        direct = sorted(self.artifact.declared & place.pins.keys())
        return [f"{name} {place.pins[name]}" for name in direct]

    def _plan(self, runner: Runner) -> SmokePlan:
        """What is left of the plan on this machine."""
        plan = self.plan._replace(case_timeout=self.plan.case_timeout * runner.slowness)
        if self.machine.is_repeat:
            # The oldest Python and the lowest requirements may each lack what a module uses.
            is_oldest = self.machine.is_oldest_python and not runner.name
            plan = plan._replace(modules=self.machine.has_lowest or is_oldest, programs=False)
        elif runner.name:
            _leave_out_tests(self.seen, plan, f"they are not run under {runner.name}")
        if self.machine.is_repeat or runner.name:
            plan = plan._replace(tests=(), examples=(), devices=(), deep=False)
        if self.machine.is_repeat or self.machine.cpu:
            plan = plan._replace(torch_kernels=False, ops=False)
        return plan


def _fits(companion: Artifact, python: machines.Python) -> bool:
    abis = companion.tags.abis if companion.tags else ()
    is_general = "none" in abis or ("abi3" in abis and not python.is_free_threaded)
    return is_general or f"cp{str(python).replace('.', '')}" in abis


def _described(machine: Machine, lowest: Sequence[str] = ()) -> str:
    parts = ["Windows under Wine"] * (machine.os == "windows")
    parts += [f"{machine.cpu.name} under qemu"] if machine.cpu else []
    parts += ["glibc {}.{}".format(*machine.glibc)] if machine.glibc else []
    if machine.python:
        parts.append(f"Python {machine.python}" if machine.python.minor else "the newest Python")
    if machine.has_lowest:
        parts.append("the lowest requirements" + f": {listing(lowest, 6)}" * bool(lowest))
    return ", ".join(parts)


def _leave_out_tests(seen: Observations, plan: SmokePlan, reason: str) -> None:
    for kind, asked in ((Omitted.TESTS, plan.tests), (Omitted.EXAMPLES, plan.examples)):
        seen.omissions += [Omission(kind, str(each), reason) for each in asked]
    for name in (name for name in plan.devices if kind_of(name) != "cpu"):
        seen.omit(Omitted.DEVICE, name, "only a wheel or package that runs natively can reach it")


def _excuse(seen: Observations, runner: Runner) -> None:
    """What the emulator does not implement is no fault of the wheel."""
    reason = f"{runner.name} cannot run it"
    failures, seen.failures = seen.failures, []
    for failure in failures:
        if text := next(filter(runner.is_own_fault, _words_of(failure)), None):
            seen.loading.not_exercised += 1
            seen.omit(Omitted.LOAD, failure.path, reason, detail=text)
        else:
            run = failure.run and failure.run._replace(emulator=runner.name)
            seen.failures.append(failure._replace(run=run))
    for fault in [each for each in seen.faults if runner.is_own_fault(each.fault.text)]:
        seen.faults.remove(fault)
        seen.omit(Omitted.CASE, "", reason, "a kernel", fault.fault.text)
    if seen.bad_exit and runner.is_own_fault(seen.bad_exit.death.last_words):
        seen.bad_exit = None


def _words_of(failure: LoadFailure) -> list[str]:
    run = failure.run
    died = [run.death.last_words] if run and run.death else []
    return [*died, failure.cause.text, *(run.errors if run else ())]


def _start_foreign_programs(context: SmokeContext) -> None:
    """Start the programs of a wheel for another processor, which cannot be imported."""
    seen, binaries = context.seen, context.index.binaries.values()
    programs = (binary for binary in binaries if binary.executable and binary.interpreter)
    foreign = next(filter(is_foreign, programs), None)
    if foreign is None or not context.plan.programs:
        return
    try:
        emulator = qemu.launcher_for(foreign)[0]
    except CannotRunError as reason:
        seen.omit(Omitted.LOAD, foreign.arch, str(reason), "its executables")
        return
    installation.install_without_python(context.index.wheel, context.environment)
    seen.loading = seen.devices[os.path.basename(emulator)] = Tally("executables only")
    seen.emulator = qemu.Qemu.name
    start_programs(context)

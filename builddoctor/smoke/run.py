"""One wheel's smoke run, stage by stage."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Callable, Sequence

from builddoctor.artifacts.model import Artifact, Kind
from builddoctor.model.english import listing
from builddoctor.model.findings import Severity
from builddoctor.model.options import Options
from builddoctor.smoke import devices
from builddoctor.smoke.context import SmokeContext
from builddoctor.smoke.devices import Device, Inventory
from builddoctor.smoke.environment import installation, interpreter, overlay, variables
from builddoctor.smoke.inputs import examples
from builddoctor.smoke.observations import CannotRunError, Results, Tally, Topic
from builddoctor.smoke.stages import imports, programs
from builddoctor.smoke.stages.libraries import Libraries
from builddoctor.smoke.stages.ops import Exercise, Sample
from builddoctor.smoke.stages.registrations import Op, Registrations
from builddoctor.smoke.stages.torch_kernels import Core
from builddoctor.smoke.supervisor import Supervisor
from builddoctor.smoke.wheel_index import HOST_FORMAT, WheelIndex
from builddoctor.system import processes

OLDEST_TORCH = (2, 4)
ABOUT_OPS = frozenset(Topic) - {Topic.IMPORT, Topic.PROGRAM, Topic.DEVICE}
ELSEWHERE = "run it where it installs, or name a fitting interpreter with --python"


def run(
    wheel: Artifact,
    companions: Sequence[Artifact],
    options: Options,
    topics: frozenset[Topic],
    results: Results,
    progress: Callable[[str], None],
) -> None:
    """Fills `results`, which keeps what was found even if a later stage raises."""
    devices.require_valid((*options.devices, *options.target_devices))
    executable = interpreter.locate(options.python)
    if wheel.kind is not Kind.WHEEL or wheel.tags is None:
        raise CannotRunError("only a wheel can be installed and run; build one")
    if wheel.tags.platforms and all(p.format is not HOST_FORMAT for p in wheel.tags.platforms):
        raise CannotRunError(f"it is for another operating system; {ELSEWHERE}")
    contents = WheelIndex(wheel, options.external)
    with installation.scratch_directory() as scratch, contextlib.ExitStack() as stack:

        def begin(place: installation.Environment) -> SmokeContext:
            supervisor = stack.enter_context(Supervisor(place, options.case_timeout))
            return SmokeContext(contents, place, supervisor, options, topics, results, progress)

        base = interpreter.probe(executable, scratch, variables.for_tools(scratch))
        settings = variables.for_wheel(scratch, contents.must_find_itself)
        if why_incompatible := base.why_incompatible(wheel):
            if Topic.PROGRAM in topics:
                _emulate(begin(installation.Environment(scratch, executable, settings)))
            raise CannotRunError(f"{why_incompatible}; {ELSEWHERE}")
        progress(f"Installing {wheel.path.name}")
        _run_stages(
            begin(installation.install(wheel, companions, base, scratch, options, settings))
        )


def _emulate(context: SmokeContext) -> None:
    """A wheel for another processor cannot be imported, but its executables can be started."""
    contents, place = context.contents, context.environment
    binaries = [item for item in contents.binaries.values() if item.executable and item.interpreter]
    foreign = next(filter(programs.is_foreign, binaries), None)
    if foreign is None:
        return
    try:
        emulator = programs.emulator_for(foreign)[0]
    except programs.NotStartedError as reason:
        context.results.gap("its executables", str(reason))
        return
    root = place.scratch / "env"
    site = root / "lib" / "python{}.{}".format(*sys.version_info) / "site-packages"
    place.scheme = {"platlib": str(site), "scripts": str(root / "bin"), "data": str(root)}
    everything = overlay.destinations(contents.wheel, place.scheme)
    place.places = {member.name: everything[member.name] for member in contents.binaries}
    overlay.unpack(contents.wheel, place.places)
    tally = context.results.devices[os.path.basename(emulator)] = Tally("executables only")
    programs.Programs(context, tally).start_all()


def _run_stages(context: SmokeContext) -> None:
    results, options = context.results, context.options
    state = imports.import_packages(context)
    libraries = Libraries(context, state)
    if not state.blocked:
        libraries.load_all()
    elif state.unexplained:
        libraries.look_for_hidden_cause()
    if Topic.PROGRAM in context.topics:
        programs.Programs(context, context.loading).start_all()
    if state.blocked:
        if not any(fault.severity is Severity.ERROR for fault in results.faults):
            raise CannotRunError(state.blocked)
        results.devices["cpu"] = context.loading
        results.gap("the later stages", state.blocked)
    elif state.has_torch or _imports_torch_later(context, state):
        _run_kernels(context, state, all_loaded=not libraries.failures)
    else:
        results.devices["cpu"] = context.loading
        if not context.loading.passed and not results.faults:
            raise CannotRunError("it holds nothing that can be imported, loaded or started here")
        asked = [name for name in options.devices if devices.kind_of(name) != "cpu"]
        for what in (*asked, *map(str, options.examples)):
            results.gap(what, "the wheel does not use torch, so it has no ops", required=True)


def _imports_torch_later(context: SmokeContext, state: imports.Imported) -> bool:
    """A package may leave torch to a submodule."""
    if "torch" not in imports.declared(context) or not (
        context.options.examples
        or context.options.devices
        or any(context.contents.registering_modules())
    ):
        return False
    imports.import_torch(context, state)
    return state.has_torch


def _run_kernels(context: SmokeContext, state: imports.Imported, *, all_loaded: bool) -> None:
    supervisor, results = context.supervisor, context.results
    version = supervisor.value("loading.torch_version")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_TORCH:
        raise CannotRunError(f"it loads, but its kernels need torch 2.4 or later, not {version}")
    context.keep(imports.IMPORT, "", name="torch")
    tests_ops = not ABOUT_OPS.isdisjoint(context.topics)
    if tests_ops and not context.contents.is_torch:
        examples.import_for_ops(context, state, list(context.contents.registering_modules()))
    # First, since a script may import the module that sets a backend up.
    calls = examples.record(context, state) if tests_ops and context.options.examples else {}
    inventory = Inventory.of(supervisor.value("hardware.inventory", context.first_time_seconds))
    chosen = _choose(context, inventory)
    for device in chosen:
        results.devices[device.name] = Tally(device.hardware if device.kind != "meta" else "")
    if "cpu" in results.devices:
        results.devices["cpu"].passed += context.loading.passed
        results.devices["cpu"].not_exercised += context.loading.not_exercised
    cores = [
        Core(context, inventory, device) for device in chosen if Topic.DEVICE in context.topics
    ]
    for core in cores:
        core.run_kernels()
    if tests_ops:
        on_host = all(device.kind in ("cpu", "meta") for device in inventory.devices)
        can_fork = on_host and sys.platform == "linux"
        _run_ops(context, calls, chosen, all_loaded=all_loaded, can_fork=can_fork)
    for core in cores if context.options.deep else ():
        if core.device.kind != "meta":
            core.run_opinfo()
    _report_unconfirmed(context)


def _choose(context: SmokeContext, inventory: Inventory) -> list[Device]:
    names = context.options.devices
    for name in names:
        if not inventory.named(name):
            context.results.gap(f"device {name}", inventory.why_absent(name), required=True)
    chosen = []
    for device in inventory.devices:
        if names and not any(device in inventory.named(name) for name in names):
            continue
        if device.built_for is False and not context.contents.is_torch:
            reason = f"torch {inventory.version} has no code for {device.architecture}"
            context.results.gap(f"device {device.name}", reason, required=bool(names))
        else:
            chosen.append(device)
    return chosen


def _run_ops(
    context: SmokeContext,
    calls: examples.Recordings,
    chosen: list[Device],
    *,
    all_loaded: bool,
    can_fork: bool,
) -> None:
    supervisor = context.supervisor
    has_rules = Topic.SHARDING in context.topics and not context.contents.is_torch
    rules: dict[str, str] = supervisor.value("sharding_rules.discover") if has_rules else {}
    also = [*rules, *(calls if context.contents.is_torch else ())]
    listed = supervisor.value("operators.describe", also=also)
    ops = [Op(**facts) for facts in listed["ops"]]
    present = {device.kind for device in chosen} | {"cpu", "meta"}
    own = [op for op in ops if op.member]
    Registrations(context, own, all_loaded=all_loaded, fallback=listed["fallback"]).check(present)
    supervisor.may_branch = can_fork
    samples: dict[str | None, list[Sample]] = {}
    # Guesses come last, since they are the likelier to corrupt memory.
    for op in sorted(
        (op for op in ops if op.schema and chosen), key=lambda op: op.name not in calls
    ):
        exercise = Exercise(context, op, chosen, calls)
        exercise.find_samples(samples.get(op.functional, ()))
        samples[op.name] = exercise.samples
        if op.member or context.contents.is_torch:
            exercise.run()
        if op.name in rules:
            exercise.check_sharding(rules[op.name])
    supervisor.may_branch = False
    supervisor.restart()


def _report_unconfirmed(context: SmokeContext) -> None:
    deaths = [reply.death for reply in context.supervisor.unconfirmed if reply.death]
    if deaths:
        hows = listing(sorted({processes.describe_status(death.status) for death in deaths}))
        reason = (
            f"a worker died ({hows}) in a case that passes alone, so an earlier case may have "
            "corrupted memory; valgrind or AddressSanitizer would show which"
        )
        context.results.gap("a crash that does not repeat", reason)

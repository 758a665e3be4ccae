"""One wheel's smoke run, stage by stage."""

import os
import re
import sys
from collections.abc import Callable, Sequence

from builddoctor.analysis.loading.simulation import Simulation
from builddoctor.artifacts.model import Kind
from builddoctor.model.english import listing
from builddoctor.model.unchecked import Omitted
from builddoctor.platforms.devices import DEVICES, applies, kind_of, row_of
from builddoctor.smoke import devices, runners
from builddoctor.smoke.context import SmokeContext
from builddoctor.smoke.environment import installation, interpreter, variables
from builddoctor.smoke.inputs import examples
from builddoctor.smoke.observations import (
    CannotRunError,
    Observations,
    Registrations,
    SmokePlan,
    Tally,
)
from builddoctor.smoke.stages import imports
from builddoctor.smoke.stages.libraries import Libraries
from builddoctor.smoke.stages.ops import OpExercise
from builddoctor.smoke.stages.programs import start_programs
from builddoctor.smoke.stages.torch_kernels import TorchKernels
from builddoctor.smoke.supervisor import Supervisor
from builddoctor.smoke.wheel_index import HOST_FORMAT, WheelIndex
from builddoctor.smoke.worker.messages import Device, Inventory, ListDevices, ListOps, Op, Sample
from builddoctor.system.processes import describe_status

OLDEST_TORCH = (2, 4)
ELSEWHERE = "run it where it installs, or name a fitting interpreter with --python"


def run(
    model: Simulation, plan: SmokePlan, seen: Observations, progress: Callable[[str], None]
) -> None:
    """Fills `seen`, which keeps what was observed even if a later stage raises."""
    wheel, executable = model.artifact, interpreter.locate(plan.python)
    if wheel.kind is not Kind.WHEEL or wheel.tags is None:
        raise CannotRunError("only a wheel can be installed and run; build one")
    if wheel.tags.platforms and all(p.format is not HOST_FORMAT for p in wheel.tags.platforms):
        raise CannotRunError(f"it is for another operating system; {ELSEWHERE}")
    index = WheelIndex(model)
    with installation.scratch_directory() as scratch:
        base = interpreter.probe(executable, scratch, variables.for_tools(scratch))
        settings = variables.for_wheel(scratch, index.must_find_itself)
        place = installation.Environment(scratch, executable, settings)
        if not (incompatible := base.why_incompatible(wheel)):
            progress(f"Installing {wheel.path.name}")
            place = installation.install(wheel, model.site.companions, base, place, plan.fresh)
        with Supervisor(place, plan.case_timeout) as supervisor:
            context = SmokeContext(index, place, supervisor, plan, seen, progress)
            if incompatible:
                _emulate(context)
                raise CannotRunError(f"{incompatible}; {ELSEWHERE}")
            _run_stages(context)


def _emulate(context: SmokeContext) -> None:
    """Start the programs of a wheel for another processor, which cannot be imported."""
    seen, binaries = context.seen, context.index.binaries.values()
    programs = (binary for binary in binaries if binary.executable and binary.interpreter)
    foreign = next(filter(runners.is_foreign, programs), None)
    if foreign is None or not context.plan.programs:
        return
    try:
        emulator = runners.launcher_for(foreign)[0]
    except CannotRunError as reason:
        seen.omit(Omitted.LOAD, foreign.arch, str(reason), "its executables")
        return
    installation.install_without_python(context.index.wheel, context.environment)
    seen.loading = seen.devices[os.path.basename(emulator)] = Tally("executables only")
    start_programs(context)


def _run_stages(context: SmokeContext) -> None:
    seen, plan = context.seen, context.plan
    imports.import_packages(context)
    libraries = Libraries(context)
    if not seen.blocked:
        libraries.load_all()
    elif context.is_unexplained:
        libraries.look_for_hidden_cause()
    if plan.programs:
        start_programs(context)
    if not seen.blocked and (context.torch_version or _imports_torch_later(context)):
        _run_kernels(context)
        return
    seen.devices["cpu"] = seen.loading
    if not (seen.loading.passed or seen.failures):
        seen.blocked = (
            seen.blocked or "it holds nothing that can be imported, loaded or started here"
        )
    reason = "the wheel does not use torch, so it has no ops"
    for name in () if seen.blocked else plan.devices:
        if kind_of(name) != "cpu":
            seen.omit(Omitted.DEVICE, name, reason)
    for script in () if seen.blocked else plan.examples:
        seen.omit(Omitted.EXAMPLES, str(script), reason)


def _imports_torch_later(context: SmokeContext) -> bool:
    """Whether a submodule uses torch, which has then been imported."""
    plan, index = context.plan, context.index
    if "torch" in index.wheel.declared and (
        plan.examples or plan.devices or any(index.registering_modules())
    ):
        imports.import_torch(context)
    return bool(context.torch_version)


def _run_kernels(context: SmokeContext) -> None:
    supervisor, seen, plan = context.supervisor, context.seen, context.plan
    version = context.torch_version
    if tuple(map(int, re.findall(r"\d+", version or "")[:2])) < OLDEST_TORCH:
        raise CannotRunError(f"it loads, but its kernels need torch 2.4 or later, not {version}")
    context.keep(imports.TORCH)
    if plan.ops and not context.index.is_torch:
        examples.import_for_ops(context, context.index.registering_modules())
    # First, since a script may import the module that sets a backend up.
    calls = examples.record(context) if plan.ops and plan.examples else ()
    inventory = devices.with_fitness(
        supervisor.ask(ListDevices(), context.first_time_seconds).value
    )
    chosen = _choose(context, inventory)
    for device in chosen:
        tally = seen.devices[device.name] = seen.loading if device.name == "cpu" else Tally()
        tally.hardware = device.hardware if device.name != "meta" else ""
    cores = [TorchKernels(context, inventory, device) for device in chosen if plan.torch_kernels]
    for core in cores:
        core.run_kernels()
    if plan.ops:
        _run_ops(context, calls, chosen, inventory)
    for core in cores:
        if plan.deep and core.device.name != "meta":
            core.run_opinfo()
    for bug in supervisor.bugs:
        seen.omit(Omitted.RULE, "", bug, "some smoke cases")
    if deaths := sorted({describe_status(death.status) for death in supervisor.unconfirmed}):
        reason = (
            f"a worker died ({listing(deaths)}) in a case that passes alone, so an earlier case "
            "may have corrupted memory; valgrind or AddressSanitizer would show which"
        )
        seen.omit(Omitted.CASE, "", reason, "a crash that does not repeat")


def _choose(context: SmokeContext, inventory: Inventory) -> list[Device]:
    names, chosen = context.plan.devices, []
    for name in names:
        if not devices.named(inventory, name):
            reason = devices.why_absent(inventory, name)
            context.seen.omit(Omitted.DEVICE, name, reason, f"device {name}")
    for device in inventory.devices:
        if names and not any(device in devices.named(inventory, name) for name in names):
            continue
        if device.built_for is False and not context.index.is_torch:
            reason = f"torch {inventory.version} has no code for {device.architecture}"
            context.seen.omit(Omitted.DEVICE, device.name, reason, f"device {device.name}")
        else:
            chosen.append(device)
    return chosen


def _note_absent_devices(context: SmokeContext, ops: list[Op], inventory: Inventory) -> None:
    """Name the accelerators that the wheel has kernels for, and that this machine lacks."""
    keys = {key for op in ops for key in op.kernels} if not context.plan.devices else set()
    codes = [str(code) for binary in context.index.binaries.values() for code in binary.gpu_code]
    wheel, seen_keys = context.index.wheel, {row_of(x.name).dispatch_key for x in inventory.devices}
    tags, version = (
        wheel.tags.platform_tags if wheel.tags else (),
        wheel.metadata.version if wheel.metadata else "",
    )
    for kind, row in DEVICES.items():
        if row.dispatch_key in keys - seen_keys and applies(kind, tags, version, codes):
            seen_keys.add(row.dispatch_key)  # cuda and rocm have one key
            reason = devices.why_absent(inventory, kind)
            context.seen.omit(Omitted.DEVICE, kind, reason, f"the wheel's kernels for {kind}")


def _run_ops(
    context: SmokeContext, calls: Sequence[Sample], chosen: list[Device], inventory: Inventory
) -> None:
    supervisor, is_torch = context.supervisor, context.index.is_torch
    recorded: dict[str | None, list[Sample]] = {}
    for call in calls:
        recorded.setdefault(call.op, []).append(call)
    also = tuple(call.op for call in calls if is_torch)
    ops, fallback = supervisor.ask(ListOps(also, context.plan.sharding and not is_torch)).value
    present = {kind_of(device.name) for device in chosen} | {"cpu", "meta"}
    own, preamble = [op for op in ops if op.member], ["import torch", *context.preamble]
    all_loaded = all(failure.is_program or not failure.entry for failure in context.seen.failures)
    context.seen.registrations = Registrations(own, present, all_loaded, fallback, preamble)
    _note_absent_devices(context, own, inventory)
    on_host = all(device.name in ("cpu", "meta") for device in inventory.devices)
    supervisor.may_fork = on_host and sys.platform == "linux"
    samples: dict[str | None, list[Sample]] = {}
    # Guesses come last, since they are the likelier to corrupt memory.
    for op in sorted((x for x in ops if x.schema and chosen), key=lambda x: x.name not in recorded):
        replayed = recorded.get(op.name) or recorded.get(op.functional, [])
        exercise = OpExercise(context, op, chosen, replayed)
        exercise.find_samples(samples.get(op.functional, ()))
        samples[op.name] = exercise.samples
        if op.member or is_torch:
            exercise.run()
        if op.sharding_member:
            exercise.check_sharding()
    supervisor.may_fork = False
    supervisor.restart()

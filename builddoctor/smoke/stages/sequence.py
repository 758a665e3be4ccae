"""The order of the stages, in one environment."""

import re
import sys

from builddoctor.model.english import listing
from builddoctor.model.unchecked import Omitted
from builddoctor.platforms.devices import kind_of
from builddoctor.smoke import devices
from builddoctor.smoke.context import SmokeContext
from builddoctor.smoke.inputs.recordings import Recording
from builddoctor.smoke.observations import CannotRunError, Tally
from builddoctor.smoke.stages import imports, modules, ops, tests
from builddoctor.smoke.stages.libraries import Libraries
from builddoctor.smoke.stages.programs import start_programs
from builddoctor.smoke.stages.torch_kernels import TorchKernels
from builddoctor.smoke.worker.messages import Device, Inventory, ListDevices, StartDevice
from builddoctor.system.processes import describe_status

OLDEST_TORCH = (2, 4)
HOST_DEVICES = ("cpu", "meta")


def run_stages(context: SmokeContext) -> None:
    _load_and_compute(context)
    if not context.seen.blocked:
        modules.exit_interpreter(
            context, modules.import_modules(context) if _has_time(context) else []
        )


def _has_time(context: SmokeContext) -> bool:
    """Under an emulator, the modules of what uses torch would take many minutes."""
    is_slow = bool(context.environment.runner.name and context.torch_version)
    if is_slow and context.plan.modules:
        what = (
            "its public modules" if context.plan.torch_kernels else "its kernels and public modules"
        )
        context.seen.omit(
            Omitted.LOAD, "", "emulation stops before them, as they would take minutes", what
        )
    return context.plan.modules and not is_slow


def _load_and_compute(context: SmokeContext) -> None:
    seen, plan = context.seen, context.plan
    imports.import_packages(context)
    libraries = Libraries(context)
    if not seen.blocked:
        libraries.load_all()
    elif context.is_unexplained:
        libraries.look_for_hidden_cause()
    if plan.programs:
        start_programs(context)
    recording = Recording() if seen.blocked else tests.run_all(context)
    computes = (
        plan.torch_kernels or plan.ops or (plan.modules and not context.environment.runner.name)
    )
    if not seen.blocked and computes and (context.torch_version or _imports_torch_later(context)):
        _run_kernels(context, recording)
        return
    seen.devices["cpu"] = seen.loading
    if not (seen.loading.passed or seen.failures or seen.failed_tests):
        seen.blocked = (
            seen.blocked or "it holds nothing that can be imported, loaded or started here"
        )
    reason = "the wheel does not use torch, so it has no ops"
    for name in () if seen.blocked else plan.devices:
        if kind_of(name) != "cpu":
            seen.omit(Omitted.DEVICE, name, reason)


def _imports_torch_later(context: SmokeContext) -> bool:
    """Whether a submodule uses torch, which has then been imported."""
    plan, index = context.plan, context.index
    if "torch" in index.wheel.declared and (
        plan.examples or plan.tests or plan.devices or any(index.registering_modules())
    ):
        imports.import_torch(context)
    return bool(context.torch_version)


def _run_kernels(context: SmokeContext, recording: Recording) -> None:
    supervisor, seen, plan = context.supervisor, context.seen, context.plan
    version = context.torch_version
    if tuple(map(int, re.findall(r"\d+", version or "")[:2])) < OLDEST_TORCH:
        raise CannotRunError(f"it loads, but its kernels need torch 2.4 or later, not {version}")
    context.keep(imports.TORCH)
    if plan.ops and not context.index.is_torch:
        imports.import_for_ops(context, context.index.registering_modules())
        # A test may have imported the module that defines an op, or that sets a backend up.
        imports.import_for_ops(context, recording.modules, quietly=True)
    request = ListDevices(tuple(name.lower() for name in plan.devices) or None)
    inventory = devices.with_fitness(supervisor.ask(request, context.first_time_seconds).value)
    chosen = _choose(context, inventory)
    for device in chosen:
        tally = seen.devices[device.name] = seen.loading if device.name == "cpu" else Tally()
        tally.hardware = device.hardware if device.name != "meta" else ""
    listed = ops.list_ops(context, recording, chosen, inventory) if plan.ops else ()
    _prepare_workers(context, inventory, chosen, will_trace=any(op.has_fake for op in listed))
    cores = [TorchKernels(context, inventory, device) for device in chosen if plan.torch_kernels]
    for core in cores:
        core.run_kernels()
    ops.OpStage(context, recording, chosen).run(listed)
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


def _prepare_workers(
    context: SmokeContext, inventory: Inventory, chosen: list[Device], *, will_trace: bool
) -> None:
    can_fork = sys.platform == "linux" and not context.environment.runner.name
    if can_fork and all(item.name in HOST_DEVICES for item in inventory.devices):
        context.supervisor.start_forking(will_trace=will_trace)
    for device in (item for item in chosen if item.name not in HOST_DEVICES):
        if not context.supervisor.ask(StartDevice(device.target), context.first_time_seconds).death:
            context.keep(StartDevice(device.target))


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

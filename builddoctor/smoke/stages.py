"""One wheel's smoke run, stage by stage."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Callable, Sequence

from builddoctor.artifacts.model import Artifact, Kind
from builddoctor.findings import Severity
from builddoctor.options import Options
from builddoctor.phrases import listing
from builddoctor.smoke import (
    devices,
    environment,
    examples,
    imports,
    interpreter,
    overlay,
    processes,
    programs,
    variables,
)
from builddoctor.smoke.contents import HOST_FORMAT, Contents
from builddoctor.smoke.core import Core
from builddoctor.smoke.devices import Device, Survey
from builddoctor.smoke.libraries import Libraries
from builddoctor.smoke.operators import Exercise, Sample
from builddoctor.smoke.registrations import Op, Registrations
from builddoctor.smoke.results import CannotRunError, Results, Tally, Topic
from builddoctor.smoke.supervisor import Supervisor
from builddoctor.smoke.trial import Trial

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
    contents = Contents(wheel, options.external)
    with environment.scratch_directory() as scratch, contextlib.ExitStack() as stack:

        def begin(place: environment.Environment) -> Trial:
            supervisor = stack.enter_context(Supervisor(place, options.case_timeout))
            return Trial(contents, place, supervisor, options, topics, results, progress)

        base = interpreter.probe(executable, scratch, variables.for_tools(scratch))
        settings = variables.for_wheel(scratch, contents.must_find_itself)
        if misfit := base.misfit(wheel):
            if Topic.PROGRAM in topics:
                _emulate(begin(environment.Environment(scratch, executable, settings)))
            raise CannotRunError(f"{misfit}; {ELSEWHERE}")
        progress(f"Installing {wheel.path.name}")
        _run_stages(begin(environment.install(wheel, companions, base, scratch, options, settings)))


def _emulate(trial: Trial) -> None:
    """A wheel for another processor cannot be imported, but its executables can be started."""
    contents, place = trial.contents, trial.environment
    binaries = [item for item in contents.binaries.values() if item.executable and item.interpreter]
    foreign = next(filter(programs.is_foreign, binaries), None)
    if foreign is None:
        return
    try:
        emulator = programs.emulator_for(foreign)[0]
    except programs.NotStartedError as reason:
        trial.results.gap("its executables", str(reason))
        return
    root = place.scratch / "env"
    site = root / "lib" / "python{}.{}".format(*sys.version_info) / "site-packages"
    place.scheme = {"platlib": str(site), "scripts": str(root / "bin"), "data": str(root)}
    everything = overlay.destinations(contents.wheel, place.scheme)
    place.places = {member.name: everything[member.name] for member in contents.binaries}
    overlay.unpack(contents.wheel, place.places)
    tally = trial.results.devices[os.path.basename(emulator)] = Tally("executables only")
    programs.Programs(trial, tally).start_all()


def _run_stages(trial: Trial) -> None:
    results, options = trial.results, trial.options
    state = imports.import_packages(trial)
    libraries = Libraries(trial, state)
    if not state.blocked:
        libraries.load_all()
    elif state.unexplained:
        libraries.look_for_hidden_cause()
    if Topic.PROGRAM in trial.topics:
        programs.Programs(trial, trial.loading).start_all()
    if state.blocked:
        if not any(fault.severity is Severity.ERROR for fault in results.faults):
            raise CannotRunError(state.blocked)
        results.devices["cpu"] = trial.loading
        results.gap("the later stages", state.blocked)
    elif state.has_torch or _imports_torch_later(trial, state):
        _run_kernels(trial, state, all_loaded=not libraries.failures)
    else:
        results.devices["cpu"] = trial.loading
        if not trial.loading.passed and not results.faults:
            raise CannotRunError("it holds nothing that can be imported, loaded or started here")
        asked = [name for name in options.devices if devices.kind_of(name) != "cpu"]
        for what in (*asked, *map(str, options.examples)):
            results.gap(what, "the wheel does not use torch, so it has no ops", required=True)


def _imports_torch_later(trial: Trial, state: imports.Imported) -> bool:
    """A package may leave torch to a submodule."""
    if "torch" not in imports.declared(trial) or not (
        trial.options.examples or trial.options.devices or any(trial.contents.registering_modules())
    ):
        return False
    imports.import_torch(trial, state)
    return state.has_torch


def _run_kernels(trial: Trial, state: imports.Imported, *, all_loaded: bool) -> None:
    supervisor, results = trial.supervisor, trial.results
    version = supervisor.value("loading.torch_version")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_TORCH:
        raise CannotRunError(f"it loads, but its kernels need torch 2.4 or later, not {version}")
    trial.keep(imports.IMPORT, "", name="torch")
    tests_ops = not ABOUT_OPS.isdisjoint(trial.topics)
    if tests_ops and not trial.contents.is_torch:
        examples.import_for_ops(trial, state, list(trial.contents.registering_modules()))
    # First, since a script may import the module that sets a backend up.
    calls = examples.record(trial, state) if tests_ops and trial.options.examples else {}
    survey = Survey.of(supervisor.value("hardware.survey", trial.first_time_seconds))
    chosen = _choose(trial, survey)
    for device in chosen:
        results.devices[device.name] = Tally(device.hardware if device.kind != "meta" else "")
    if "cpu" in results.devices:
        results.devices["cpu"].passed += trial.loading.passed
        results.devices["cpu"].not_exercised += trial.loading.not_exercised
    cores = [Core(trial, survey, device) for device in chosen if Topic.DEVICE in trial.topics]
    for core in cores:
        core.run_kernels()
    if tests_ops:
        on_host = all(device.kind in ("cpu", "meta") for device in survey.devices)
        can_fork = on_host and sys.platform == "linux"
        _run_ops(trial, calls, chosen, all_loaded=all_loaded, can_fork=can_fork)
    for core in cores if trial.options.deep else ():
        if core.device.kind != "meta":
            core.run_opinfo()
    _report_unconfirmed(trial)


def _choose(trial: Trial, survey: Survey) -> list[Device]:
    names = trial.options.devices
    for name in names:
        if not survey.named(name):
            trial.results.gap(f"device {name}", survey.why_absent(name), required=True)
    chosen = []
    for device in survey.devices:
        if names and not any(device in survey.named(name) for name in names):
            continue
        if device.built_for is False and not trial.contents.is_torch:
            reason = f"torch {survey.version} has no code for {device.architecture}"
            trial.results.gap(f"device {device.name}", reason, required=bool(names))
        else:
            chosen.append(device)
    return chosen


def _run_ops(
    trial: Trial,
    calls: examples.Recordings,
    chosen: list[Device],
    *,
    all_loaded: bool,
    can_fork: bool,
) -> None:
    supervisor = trial.supervisor
    has_rules = Topic.SHARDING in trial.topics and not trial.contents.is_torch
    rules: dict[str, str] = supervisor.value("sharding_rules.discover") if has_rules else {}
    also = [*rules, *(calls if trial.contents.is_torch else ())]
    listed = supervisor.value("operators.describe", also=also)
    ops = [Op(**facts) for facts in listed["ops"]]
    present = {device.kind for device in chosen} | {"cpu", "meta"}
    own = [op for op in ops if op.member]
    Registrations(trial, own, all_loaded=all_loaded, fallback=listed["fallback"]).check(present)
    supervisor.may_branch = can_fork
    samples: dict[str | None, list[Sample]] = {}
    # Guesses come last, since they are the likelier to corrupt memory.
    for op in sorted(
        (op for op in ops if op.schema and chosen), key=lambda op: op.name not in calls
    ):
        exercise = Exercise(trial, op, chosen, calls)
        exercise.find_samples(samples.get(op.functional, ()))
        samples[op.name] = exercise.samples
        if op.member or trial.contents.is_torch:
            exercise.run()
        if op.name in rules:
            exercise.check_sharding(rules[op.name])
    supervisor.may_branch = False
    supervisor.restart()


def _report_unconfirmed(trial: Trial) -> None:
    deaths = [reply.death for reply in trial.supervisor.unconfirmed if reply.death]
    if deaths:
        hows = listing(sorted({processes.describe_status(death.status) for death in deaths}))
        reason = (
            f"a worker died ({hows}) in a case that passes alone, so an earlier case may have "
            "corrupted memory; valgrind or AddressSanitizer would show which"
        )
        trial.results.gap("a crash that does not repeat", reason)

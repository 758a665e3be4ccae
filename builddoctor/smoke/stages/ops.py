"""Stages 3 and 4: list the wheel's ops, exercise each on each device, then its sharding rules."""

import re
from collections.abc import Sequence

from builddoctor.model.english import count, listing
from builddoctor.model.unchecked import Omitted
from builddoctor.platforms.devices import DEVICES, applies, kind_of, row_of
from builddoctor.smoke import devices, dispatch
from builddoctor.smoke.context import SmokeContext
from builddoctor.smoke.inputs.recordings import Recording
from builddoctor.smoke.inputs.samples import Samples
from builddoctor.smoke.observations import Registrations
from builddoctor.smoke.op_cases import OpCases
from builddoctor.smoke.stages import imports
from builddoctor.smoke.stages.op_variations import OpExercise
from builddoctor.smoke.worker.messages import Device, Inventory, ListFunctions, ListOps, Op, Sample

# Only for the order of work: these come after the ops that may call them.
CALLED_BY_OTHERS = re.compile(r"backward|bwd|_grad_")


def list_ops(
    context: SmokeContext, recording: Recording, chosen: list[Device], inventory: Inventory
) -> Sequence[Op]:
    plan, index, seen = context.plan, context.index, context.seen
    sweeps = index.is_torch and plan.deep
    if sweeps and plan.sharding:
        imports.import_for_ops(context, ["torch.distributed.tensor"])
    also = tuple(recording.calls) if index.is_torch else ()
    request = ListOps(also, plan.sharding and (sweeps or not index.is_torch), sweeps)
    ops, fallback = context.supervisor.ask(request).value
    present = {kind_of(device.name) for device in chosen} | {"cpu", "meta"}
    own, preamble = [op for op in ops if op.member], ["import torch", *context.preamble]
    all_loaded = all(failure.is_program or not failure.entry for failure in seen.failures)
    conditional = {op.name for op in own if not op.schema and index.defines_op(op.name)}
    seen.registrations = Registrations(own, present, all_loaded, fallback, preamble, conditional)
    _note_absent_devices(context, own, inventory)
    if not (index.is_torch or plan.tests):
        _note_plain_functions(context)
    return [op for op in ops if op.schema and chosen]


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


def _note_plain_functions(context: SmokeContext) -> None:
    if names := context.supervisor.ask(ListFunctions()).value:
        modules = ", ".join(dict.fromkeys(name.rpartition(".")[0] for name in names))
        what = f"{count(len(names), 'native function')} ({listing(names, 3)})"
        reason = "what is bound to Python directly is no dispatcher op, so only --tests reaches it"
        context.seen.omit(Omitted.FUNCTIONS, modules, reason, what)


class OpStage:
    """Takes the ops in turn, so that each can draw on the samples of those before it."""

    def __init__(self, context: SmokeContext, recording: Recording, chosen: list[Device]) -> None:
        self.context, self.recording, self.chosen = context, recording, chosen
        self.found: dict[str | None, list[Sample]] = {}
        self.inner: dict[str, list[Sample]] = {}
        self.guesses: dict[str, tuple[Op, Sample]] = {}
        # The wheel's ops that have no sample as yet.
        self.waiting: set[str] = set()

    def run(self, ops: Sequence[Op]) -> None:
        self.waiting = {op.name for op in ops if op.member} - self.recording.calls.keys()
        postponed = []
        for op in sorted(ops, key=self._turn):
            samples = Samples(OpCases(self.context, op, self.chosen))
            self._find(samples)
            if samples.wants_guess and op.member:
                postponed.append(samples)
            else:
                self._exercise(samples)
        # Each guess that is found may lead to its relatives'.
        known = None
        while known != (known := len(self.guesses)):
            for samples in (item for item in postponed if item.wants_guess):
                self._find(samples)
        for samples in postponed:
            self._exercise(samples)

    def _turn(self, op: Op) -> tuple[bool, ...]:
        # Guesses come last, since they are the likelier to corrupt memory.
        is_late = bool(op.functional or CALLED_BY_OTHERS.search(op.name))
        return op.name not in self.recording.calls, is_late, not dispatch.is_wrapper(op)

    def _find(self, samples: Samples) -> None:
        op, recording = samples.op, self.recording
        self.context.progress(f"Finding input for {op.name}")
        recorded = recording.samples(op.name) or recording.samples(op.functional or "")
        samples.find(recorded, self.inner.pop(op.name, []) or self.found.get(op.functional, []))
        if samples.wants_guess:
            samples.guess(self.guesses)
        self.found[op.name] = samples.found
        if samples.found and op.member:
            self.waiting.discard(op.name)
            self.inner = (samples.inner_calls() if self.waiting else {}) | self.inner
            if samples.found[0].choice and samples.found[0].op == op.name:
                self.guesses[op.name] = op, samples.found[0]

    def _exercise(self, samples: Samples) -> None:
        op, context = samples.op, self.context
        _note_calls_left_out(context, samples, self.recording)
        exercise = OpExercise(
            samples, is_swept=not op.member and op.name not in self.recording.calls
        )
        if op.member or context.index.is_torch:
            exercise.run()
        if op.sharding_member:
            exercise.check_sharding()


def _note_calls_left_out(context: SmokeContext, samples: Samples, recording: Recording) -> None:
    name = samples.op.name
    made, obstacle = len(recording.calls.get(name, ())), recording.obstacle(name)
    replayed = sum(not sample.is_guessed for sample in samples.found)
    if obstacle and not replayed:
        context.seen.omit(Omitted.OP, name, obstacle, f"the recorded calls of {name}")
    elif 0 < replayed < made:
        reason = "the most varied of the distinct calls were replayed, and the rest only run"
        context.seen.omit(
            Omitted.CALLS, name, reason, f"{count(made - replayed, 'more call')} of {name}"
        )

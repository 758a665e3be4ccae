"""Vary one op's samples on each device, and note what that has proven of it."""

import re
from collections import Counter

from builddoctor.model.unchecked import Omitted
from builddoctor.smoke import dispatch
from builddoctor.smoke.inputs.samples import Samples
from builddoctor.smoke.observations import (
    ABSENT,
    NO_KERNEL,
    NOT_EXERCISED,
    PASSED,
    RAN,
    Tally,
    part_tried_by,
)
from builddoctor.smoke.op_cases import PLAIN, is_accepted
from builddoctor.smoke.worker.messages import Device, ListVariations, Op, Sample, Variation
from builddoctor.smoke.worker.outcomes import Compared, Fault, NotExercised, Outcome, Refused

# A costly variation is dropped once so many samples have passed it.
ENOUGH = {"huge": 1, "compile": 2, "size": 4, "gradient": 8}
# What a sweep of torch's own ops tries.
SWEPT = ("plain", "mutation", "meta", "out", "dtype")
NAMED_APART = {"gradient": "the backward of {}", "fake": "the fake kernel of {}"}
NAMED_APART |= {"huge": "{} past 2^31 elements", "compile": "{} under torch.compile"}
PROGRESS = (ABSENT, NOT_EXERCISED, RAN, PASSED)
LONGEST_REFUSAL = 140


class Proof:
    """What the cases on one device have shown of an op's forward, backward and fake kernel."""

    def __init__(self, op: Op, tally: Tally) -> None:
        self.op, self.tally = op, tally
        self.parts = {"forward": NOT_EXERCISED, "backward": ABSENT, "fake": ABSENT}
        self.parts |= {"fake": NOT_EXERCISED} if op.has_fake else {}
        self.passes = Counter[Variation]()
        # One cause, one finding: a kind of variation is dropped once it has shown a fault.
        self.faulty: set[str] = set()
        # For what a report names apart: why it is not proven, or None once it has been judged.
        self.gaps: dict[str, str | None] = {}

    def lacks(self, variation: Variation) -> bool:
        enough = ENOUGH.get(variation.value, ENOUGH.get(variation.kind))
        return variation.kind not in self.faulty and self.passes[variation] != enough

    def add(self, variation: Variation, outcome: Outcome) -> None:
        if isinstance(outcome, NotExercised) and outcome.is_moot:
            return
        part, state = part_tried_by(variation), RAN if is_accepted(outcome) else NOT_EXERCISED
        if isinstance(outcome, Compared):
            self.passes[variation] += 1
            state = PASSED
        elif isinstance(outcome, Fault):
            self.faulty.add(variation.kind)
        self.parts[part] = max(self.parts[part], state, key=PROGRESS.index)
        if variation != PLAIN:
            self.tally.count(outcome)
        if named := NAMED_APART.get(variation.value, NAMED_APART.get(variation.kind)):
            if isinstance(outcome, Refused | NotExercised):
                self.gaps.setdefault(named.format(self.op.name), outcome.reason)
            else:
                self.gaps[named.format(self.op.name)] = None


class OpExercise:
    """The variations of one op's samples."""

    def __init__(self, samples: Samples, *, is_swept: bool) -> None:
        self.samples, self.is_swept = samples, is_swept
        self.cases, self.op, self.context = samples.cases, samples.op, samples.cases.context

    def run(self) -> None:
        op, idle = self.op, []
        for device in self.cases.devices:
            self.context.progress(f"{device.name}: {op.name}")
            tally = self.context.seen.devices[device.name]
            if not dispatch.runs_on(op, device.name):
                tally.ops[op.name] = NO_KERNEL
                continue
            passed, not_exercised = tally.passed, tally.not_exercised
            parts = self._try_on(device, tally)
            tally.ops[op.name] = PASSED if parts["forward"] == PASSED else NOT_EXERCISED
            if self.is_swept and device.target == "meta" and not dispatch.claim(op):
                del tally.ops[op.name]
            elif tally.passed == passed and device.name not in self.cases.faulty_on:
                idle.append(device)
                tally.not_exercised = max(tally.not_exercised, not_exercised + 1)
        for device in idle:
            self._note_idle(device)

    def _try_on(self, device: Device, tally: Tally) -> dict[str, str]:
        op, proof = self.op, Proof(self.op, tally)
        if device.target != "meta":
            tally.coverage[op.name] = proof.parts
        elif self.is_swept and not dispatch.claim(op):
            return proof.parts
        for sample in self.samples.found:
            if self.cases.fits(sample, device) and PLAIN.kind not in proof.faulty:
                self._vary(sample, device, proof)
        may_read_meta = device.target == "meta" and dispatch.is_universal_on(op, device.name)
        if may_read_meta and op.takes_tensors and not (self.samples.found or op.takes_path):
            self.cases.run(None, device, Variation("meta"))
        if proof.parts["forward"] == NOT_EXERCISED and dispatch.is_wrapper(op):
            proof.parts["backward"] = NOT_EXERCISED
        for what, reason in proof.gaps.items():
            if reason:
                told = _brief(self.context.environment.tidy(reason))
                # Few machines have room for it, so it can be accepted apart from the rest.
                is_huge = what == NAMED_APART["huge"].format(op.name)
                self.context.seen.omit(Omitted.CASE if is_huge else Omitted.OP, op.name, told, what)
        return proof.parts

    def _note_idle(self, device: Device) -> None:
        name, seen, refusals = device.name, self.context.seen, self.cases.refusals
        kind, reason = Omitted.OP, f"nothing was compared on {name}"
        refusal = refusals.get(name, "")
        proofs = (tally.coverage.get(self.op.name, {}) for tally in seen.devices.values())
        if name == "meta" and any(parts.get("fake") == PASSED for parts in proofs):
            return  # a size that depends on the data can be faked, but has no place on meta
        if not self.samples.found:
            real = (why for where, why in refusals.items() if where != "meta")
            reason, refusal = self.samples.why_none, next(real, "")
        elif name != "meta" and self._refuses_valid_calls(device):
            reason, kind = f"its kernel for {name} refuses each recorded call", Omitted.OP_REFUSED
        seen.omit(kind, self.op.name, reason, detail=_brief(refusal))

    def _refuses_valid_calls(self, device: Device) -> bool:
        parts = self.context.seen.devices[device.name].coverage[self.op.name]
        is_own = not dispatch.is_universal_on(self.op, device.name)
        return is_own and parts["forward"] == NOT_EXERCISED and not self.samples.found[0].is_guessed

    def _is_wanted(self, variation: Variation) -> bool:
        if self.is_swept:
            return variation.kind in SWEPT
        return self.context.plan.deep or not (
            variation.kind == "compile" or variation.value == "huge"
        )

    def _vary(self, sample: Sample, device: Device, proof: Proof) -> None:
        listed = self.context.supervisor.case(ListVariations(self.op.name, sample, device.target))
        if listed.trouble:
            self.cases.outcome(listed, sample, device, PLAIN)
            return
        for variation in filter(proof.lacks, filter(self._is_wanted, listed.value)):
            proof.add(variation, outcome := self.cases.run(sample, device, variation))
            if variation == PLAIN and not is_accepted(outcome):
                break

    def check_sharding(self) -> None:
        context, cases, name = self.context, self.cases, self.op.name
        seen, tidy, what = context.seen, context.environment.tidy, f"the sharding rules of {name}"
        if not self.samples.found:
            seen.omit(Omitted.OP, name, self.samples.why_none, what)
        wrong: set[Variation] = set()
        for sample in self.samples.found:
            home = cases.device(sample.home)
            listed = context.supervisor.case(ListVariations(name, sample, None))
            if listed.trouble:
                seen.omit(
                    Omitted.OP, name, "they cannot be read", what, _brief(tidy(listed.trouble))
                )
                continue
            for rule in (item for item in listed.value if item not in wrong):
                outcome = cases.run(sample, home, rule)
                seen.devices.get(home.name, Tally()).count(outcome)
                if isinstance(outcome, Fault):
                    wrong.add(rule)
                elif not isinstance(outcome, Compared):
                    reason, detail = "the sample does not suit it", _brief(tidy(outcome.reason))
                    seen.omit(Omitted.OP, name, reason, f"{rule.value} of {name}", detail)


def _brief(refusal: str) -> str:
    text = re.sub(r"(?<![\w.])/(?:[^/\s]+/)+", "", refusal)
    return text if len(text) <= LONGEST_REFUSAL else f"{text[:LONGEST_REFUSAL].rstrip()}..."

"""Stages 3 and 4: exercise one of the wheel's ops on each device, then its sharding rules."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from builddoctor.model import limits
from builddoctor.model.unchecked import Omitted
from builddoctor.smoke import devices, dispatch
from builddoctor.smoke.context import SmokeContext
from builddoctor.smoke.observations import NO_KERNEL, NOT_EXERCISED, PASSED, OpFault, Tally
from builddoctor.smoke.supervisor import Reply
from builddoctor.smoke.worker.messages import (
    Choice,
    Device,
    Guess,
    ListVariations,
    Op,
    OpCase,
    Sample,
    Variation,
)
from builddoctor.smoke.worker.outcomes import (
    Aspect,
    Compared,
    Fault,
    NotExercised,
    Outcome,
    Refused,
)
from builddoctor.system.processes import Death

CPU, PLAIN = Device("cpu", "cpu"), Variation("plain")
OUT_STATES = {"contents": "is not zeroed", "dtype": "has another dtype"}
LONGEST_REFUSAL = 140


class OpExercise:
    """One op's cases: first a search for calls that it accepts, then their variations."""

    def __init__(
        self, context: SmokeContext, op: Op, chosen: Sequence[Device], recorded: Sequence[Sample]
    ) -> None:
        self.context, self.op, self.devices, self.recorded = context, op, chosen, recorded
        self.samples: list[Sample] = []
        self.crashing_guesses: list[Choice] = []
        self.faulty_on: set[str] = set()
        # For each device that gave no result: what the op, or its input, raised.
        self.refusals: dict[str, str] = {}
        self.why_no_sample = "no recorded call can be replayed"

    def find_samples(self, functional: Sequence[Sample]) -> None:
        """Each has a home: a real device on which the call succeeds, the CPU if possible.

        An `out` variant starts from the samples of its functional form, whose results size it.
        """
        real = [CPU, *(device for device in self.devices if device.target not in ("cpu", "meta"))]
        homes = [device for device in real if dispatch.runs_on(self.op, device.name)]
        if self.op.takes_path:
            self.why_no_sample = "a file path is never invented, nor a call with one replayed"
        elif not homes:
            self.why_no_sample = "no kernel for a device that is here"
        else:
            for sample in self.recorded or functional:
                self._find_working_device(sample, homes)
            if not self.recorded:
                self.why_no_sample = "no guessed input is accepted; record a call with --examples"
                for home in () if self.samples or self.faulty_on else homes:
                    if guess := self._guess(home):
                        self._find_working_device(guess, [home])
                        break

    def _find_working_device(self, source: Sample, homes: list[Device]) -> None:
        for home in homes:
            sample = replace(source, home=home.target)
            if self._fits(sample, home) and _is_accepted(self._run(sample, home, PLAIN)):
                self.samples.append(sample)
                return

    def _guess(self, home: Device) -> Sample | None:
        supervisor, avoid = self.context.supervisor, self.crashing_guesses
        seconds = min(supervisor.seconds, limits.SEARCH_SECONDS)
        while len(avoid) < limits.CRASHES_EACH_SEARCH:
            reply = supervisor.ask(Guess(self.op.name, home.target, tuple(avoid)), seconds)
            if not reply.trouble:
                return reply.value
            if reply.journal.choice is None or not isinstance(reply.result, Death | Fault):
                self._outcome(reply, home, PLAIN)
                return None
            avoid.append(reply.journal.choice)
            if home.name in self.faulty_on:
                continue
            # The worker is new, so this is the confirmation.
            sample = Sample(self.op.name, home.target, choice=reply.journal.choice)
            again = supervisor.case(self._case(sample, home, PLAIN))
            if _is_accepted(self._outcome(again, home, PLAIN)):
                return sample
            if again.death and again.death.status is None:
                break
        return None

    def _fits(self, sample: Sample, device: Device) -> bool:
        # A case holds several copies of the input, some of them widened.
        if sample.size <= devices.case_bytes(device, 2 * limits.LARGEST_RECORDED_CALL):
            return True
        self.refusals[device.name] = "its input is too large for the memory that is free"
        return False

    def run(self) -> None:
        op, idle = self.op, []
        for device in self.devices:
            self.context.progress(f"{device.name}: {op.name}")
            tally = self.context.seen.devices[device.name]
            if not dispatch.runs_on(op, device.name):
                tally.ops[op.name] = NO_KERNEL
                continue
            passed, not_exercised = tally.passed, tally.not_exercised
            if self.samples:
                self._vary(device, tally)
            elif device.target == "meta" and op.takes_tensors and not op.takes_path:
                self._run(None, device, Variation("meta"))
            tally.ops[op.name] = PASSED if tally.passed > passed else NOT_EXERCISED
            if tally.passed == passed and device.name not in self.faulty_on:
                idle.append(device.name)
                tally.not_exercised = max(tally.not_exercised, not_exercised + 1)
        for name in idle:
            reason, refusal = f"nothing was compared on {name}", self.refusals.get(name, "")
            if not self.samples:
                real = (why for where, why in self.refusals.items() if where != "meta")
                reason, refusal = self.why_no_sample, next(real, "")
            self.context.seen.omit(Omitted.OP, op.name, reason, detail=_brief(refusal))

    def _vary(self, device: Device, tally: Tally) -> None:
        # One cause, one finding: a kind of variation is dropped once it has shown a fault.
        faulty: set[str] = set()
        for sample in (item for item in self.samples if self._fits(item, device)):
            listed = self.context.supervisor.case(
                ListVariations(self.op.name, sample, device.target)
            )
            if listed.trouble:
                self._outcome(listed, device, PLAIN)
                continue
            for variation in (item for item in listed.value if item.kind not in faulty):
                outcome = self._run(sample, device, variation)
                if isinstance(outcome, Fault):
                    faulty.add(variation.kind)
                if variation != PLAIN:
                    tally.count(outcome)
                elif not _is_accepted(outcome):
                    break
            if PLAIN.kind in faulty:
                break

    def check_sharding(self) -> None:
        context, name = self.context, self.op.name
        seen, tidy, what = context.seen, context.environment.tidy, f"the sharding rules of {name}"
        if not self.samples:
            seen.omit(Omitted.OP, name, "no call to it succeeded; record one with --examples", what)
        wrong: set[Variation] = set()
        for sample in self.samples:
            home = self._device(sample.home)
            listed = context.supervisor.case(ListVariations(name, sample, None))
            if listed.trouble:
                seen.omit(Omitted.OP, name, tidy(listed.trouble), what)
                continue
            for rule in (item for item in listed.value if item not in wrong):
                outcome = self._run(sample, home, rule)
                seen.devices.get(home.name, Tally()).count(outcome)
                if isinstance(outcome, Fault):
                    wrong.add(rule)
                elif not isinstance(outcome, Compared):
                    seen.omit(Omitted.OP, name, tidy(outcome.reason), f"{rule.value} of {name}")

    def _device(self, target: str) -> Device:
        return next((device for device in self.devices if device.target == target), CPU)

    def _case(self, sample: Sample | None, device: Device, variation: Variation) -> OpCase:
        universal, avoid = dispatch.is_universal_on(self.op, device.name), self.crashing_guesses
        return OpCase(self.op.name, sample, device.target, variation, universal, tuple(avoid))

    def _run(self, sample: Sample | None, device: Device, variation: Variation) -> Outcome:
        reply = self.context.supervisor.case(self._case(sample, device, variation))
        return self._outcome(reply, device, variation)

    def _outcome(self, reply: Reply[Any], device: Device, variation: Variation) -> Outcome:
        """Record how a case ended. A death is a fault, unless the op had not yet been called."""
        context, result, journal = self.context, reply.result, reply.journal
        if isinstance(result, Death) and (journal.preparing or not journal.code):
            result = NotExercised(f"making its input {result}")
        elif isinstance(result, Death):
            device = self._device(journal.device)  # the reference call may be the one that died
            text = f"{result}{_circumstance(variation)}"
            result = Fault(self._aspect_of_death(device, variation), text, journal.code)
        if isinstance(result, Refused | NotExercised):
            self.refusals.setdefault(device.name, context.environment.tidy(result.reason))
        elif isinstance(result, Fault):
            self.faulty_on.add(device.name)
            member = self.op.sharding_member if variation.kind == "sharding" else self.op.member
            is_guessed = not self.recorded or (variation.kind == "meta" and not self.samples)
            place = member or context.index.member_of("torch._C")
            fault = OpFault(
                context.completed(result), device.name, place, self.op, variation, is_guessed
            )
            context.seen.faults.append(fault)
        return result

    def _aspect_of_death(self, device: Device, variation: Variation) -> Aspect:
        unvaried = variation.kind in ("plain", "meta") and device.target != "cpu"
        # A guess that dies on its home device too shows only that it is not validated.
        spared_by_cpu = device.target == "meta" or any(item.home == "cpu" for item in self.samples)
        if unvaried and spared_by_cpu and dispatch.is_universal_on(self.op, device.name):
            return "claim"
        return "out" if variation.kind == "out" else "crash"


def _is_accepted(outcome: Outcome) -> bool:
    return isinstance(outcome, NotExercised) and outcome.ran


def _circumstance(variation: Variation) -> str:
    name, value = variation.argument, variation.value
    return {
        "dtype": f" with {value} input",
        "strides": f" when `{name}` is {value}",
        "out": f" when `{name}` {OUT_STATES.get(value, f'is {value}')}",
        "empty": " with empty input",
    }.get(variation.kind, "")


def _brief(refusal: str) -> str:
    text = re.sub(r"(?<![\w.])/(?:[^/\s]+/)+", "", refusal)
    return text if len(text) <= LONGEST_REFUSAL else f"{text[:LONGEST_REFUSAL].rstrip()}..."

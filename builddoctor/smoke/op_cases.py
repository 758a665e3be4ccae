"""Run the cases of one op, and note their faults and refusals."""

from collections.abc import Sequence
from typing import Any

from builddoctor.model import limits
from builddoctor.model.unchecked import Omitted
from builddoctor.smoke import devices, dispatch
from builddoctor.smoke.context import SmokeContext
from builddoctor.smoke.observations import OpFault
from builddoctor.smoke.supervisor import Reply
from builddoctor.smoke.worker.messages import Choice, Device, Op, OpCase, Sample, Variation
from builddoctor.smoke.worker.outcomes import Aspect, Fault, NotExercised, Outcome, Refused
from builddoctor.system.processes import Death

CPU, PLAIN = Device("cpu", "cpu"), Variation("plain")
OUT_STATES = {"contents": "is not zeroed", "dtype": "has another dtype"}
SIZES = {"odd": "an odd size", "large": "a size past one block", "huge": "more than 2^31 elements"}
ASPECTS_OF_DEATH: dict[str, Aspect] = {"out": "out", "gradient": "gradient", "fake": "compile"}


class OpCases:
    """One op, the devices that it is tried on, and how its cases have gone there."""

    def __init__(self, context: SmokeContext, op: Op, chosen: Sequence[Device]) -> None:
        self.context, self.op, self.devices = context, op, chosen
        self.crashing_guesses: list[Choice] = []
        self.faulty_on: set[str] = set()
        # For each device that gave no result: what the op, or its input, raised.
        self.refusals: dict[str, str] = {}

    def device(self, target: str) -> Device:
        return next((device for device in self.devices if device.target == target), CPU)

    def fits(self, sample: Sample, device: Device) -> bool:
        # A case holds several copies of the input, some of them widened.
        if sample.size <= devices.case_bytes(device, 2 * limits.LARGEST_RECORDED_CALL):
            return True
        self.refusals[device.name] = "its input is too large for the memory that is free"
        return False

    def ask(self, sample: Sample | None, device: Device, variation: Variation) -> Reply[Outcome]:
        context, universal = self.context, dispatch.is_universal_on(self.op, device.name)
        is_slow = variation.kind == "compile" or variation.value == "huge"
        memory = devices.case_bytes(device, 64 * limits.GIB, limits.HUGE_MEMORY_SHARE)
        avoid = () if sample else tuple(self.crashing_guesses)
        case = OpCase(self.op.name, sample, device.target, variation, universal, avoid, memory)
        return context.supervisor.case(case, context.slow_seconds if is_slow else None)

    def run(self, sample: Sample | None, device: Device, variation: Variation) -> Outcome:
        return self.outcome(self.ask(sample, device, variation), sample, device, variation)

    def outcome(
        self, reply: Reply[Any], sample: Sample | None, device: Device, variation: Variation
    ) -> Outcome:
        """Record how a case ended. A death is a fault, unless the op had not yet been called."""
        context, result, journal = self.context, reply.result, reply.journal
        if isinstance(result, Death) and (journal.preparing or not journal.code):
            result = NotExercised(f"making or trying its input {result}")
        elif isinstance(result, Death) and variation.kind == "size" and _is_exhausted(result):
            result = NotExercised(f"with {SIZES[variation.value]} it {result}")
            if variation.value != "huge":  # that one is listed however it ends
                context.seen.omit(Omitted.OP, self.op.name, result.reason)
        elif isinstance(result, Death):
            device = self.device(journal.device)  # the reference call may be the one that died
            text = f"{result}{_circumstance(variation)}"
            result = Fault(self._aspect_of_death(sample, device, variation), text, journal.code)
        if isinstance(result, Refused | NotExercised):
            self.refusals.setdefault(device.name, context.environment.tidy(result.reason))
        elif isinstance(result, Fault):
            self.faulty_on.add(device.name)
            member = self.op.sharding_member if variation.kind == "sharding" else self.op.member
            place = member or context.index.member_of("torch._C")
            fault = context.completed(result)
            context.seen.faults.append(
                OpFault(fault, device.name, place, self.op, variation, sample)
            )
        return result

    def _aspect_of_death(self, sample: Sample | None, device: Device, varied: Variation) -> Aspect:
        unvaried = varied.kind in ("plain", "meta") and device.target != "cpu"
        # A guess that dies on its home device too shows only that it is not validated.
        spared_by_cpu = device.target == "meta" or (sample and sample.home == "cpu")
        if unvaried and spared_by_cpu and dispatch.is_universal_on(self.op, device.name):
            return "claim"
        return ASPECTS_OF_DEATH.get(varied.kind, "crash")


def is_accepted(outcome: object) -> bool:
    return isinstance(outcome, NotExercised) and outcome.ran


def _is_exhausted(death: Death) -> bool:
    """Whether it ran out of time, or was killed as the system does when memory runs out."""
    return death.status in (None, -9)


def _circumstance(variation: Variation) -> str:
    name, value = variation.argument, variation.value
    return {
        "dtype": f" with {value} input",
        "strides": f" when `{name}` is {value}",
        "out": f" when `{name}` {OUT_STATES.get(value, f'is {value}')}",
        "empty": " with empty input",
        "size": f" with input of {SIZES.get(value)}",
        "gradient": " when it is differentiated",
        "fake": " when its fake kernel is tried",
        "compile": " under torch.compile",
    }.get(variation.kind, "")

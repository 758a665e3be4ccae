"""Stages 3 and 4: exercise one of the wheel's ops on each device, then its sharding rules."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from builddoctor.model import limits
from builddoctor.model.findings import Severity
from builddoctor.smoke import wording
from builddoctor.smoke.context import SmokeContext
from builddoctor.smoke.devices import Device
from builddoctor.smoke.inputs.examples import Recordings
from builddoctor.smoke.observations import Fault, Topic, certainty
from builddoctor.smoke.stages.registrations import Op
from builddoctor.smoke.supervisor import Reply

Sample = dict[str, Any]
PASSED, WARNING, FAILED = "passed", "warning", "failed"
NOT_EXERCISED, NO_KERNEL = "not exercised", "no kernel"
GUESSES_FAIL = "no guessed input is accepted; record a call with --examples"
TAKES_PATH = "a file path is never invented, nor a call with one replayed"
CPU = Device("cpu", "cpu")


class Exercise:
    def __init__(
        self, context: SmokeContext, op: Op, devices: Sequence[Device], calls: Recordings
    ) -> None:
        self.context, self.op, self.devices = context, op, devices
        self.recorded = calls.get(op.name) or calls.get(op.functional or "") or []
        self.is_guessed = not self.recorded
        self.crashing_guesses: list[list[int]] = []
        self.statuses: dict[str, str] = {}
        # For each device that gave no result: what the op, or its input, raised.
        self.refusals: dict[str, str] = {}
        self.why_no_sample = GUESSES_FAIL if self.is_guessed else "no recorded call can be replayed"
        self.samples: list[Sample] = []

    def find_samples(self, functional: Sequence[Sample]) -> None:
        """Each has a home: a real device on which the call succeeds, the CPU if possible.

        An `out` variant starts from the samples of its functional form, whose results size it.
        """
        real = [CPU, *(device for device in self.devices if device.kind not in ("cpu", "meta"))]
        homes = [device for device in real if self.op.runs_on(device.name)]
        if self.op.takes_path:
            self.why_no_sample = TAKES_PATH
        elif not homes:
            self.why_no_sample = "no kernel for a device that is here"
        elif self.recorded:
            for entry in self.recorded:
                self._find_working_device({"file": entry["file"], "size": entry["size"]}, homes)
        else:
            for sample in functional:
                self._find_working_device(
                    {"choice": sample["choice"], "of": self.op.functional}, homes
                )
            for home in () if self.samples or self.statuses else homes:
                if (choice := self._search(home)) is not None:
                    self._find_working_device({"choice": choice}, [home])
                    break

    def _find_working_device(self, source: Sample, homes: list[Device]) -> None:
        for home in homes:
            sample = {**source, "home": home.target, "on_cpu": home is CPU}
            if self._fits(sample, home) and self._run(sample, home, ["plain"]).passed:
                self.samples.append(sample)
                return

    def _search(self, home: Device) -> list[int] | None:
        supervisor, avoid = self.context.supervisor, self.crashing_guesses
        seconds = min(supervisor.seconds, limits.SEARCH_SECONDS)
        while len(avoid) < limits.CRASHES_EACH_SEARCH:
            arguments = {"op": self.op.name, "device": home.target, "avoid": avoid}
            reply = supervisor.ask("guessing.search", seconds, **arguments)
            choice = reply.journal.get("choice")
            if reply.passed:
                return list(reply.value)
            if choice is None or not (reply.death or reply.fault):
                self._record(reply, home, ["plain"])
                return None
            avoid.append(choice)
            if home.name in self.statuses:
                continue
            # The worker is new, so this is the confirmation.
            sample = {"choice": choice, "home": home.target, "on_cpu": home is CPU}
            again = self._run(sample, home, ["plain"])
            if again.passed:
                return list(choice)
            if again.death and again.death.status is None:
                break
        return None

    def _fits(self, sample: Sample, device: Device) -> bool:
        # A case holds several copies of the input, some of them widened.
        if sample.get("size", 0) <= device.case_bytes(2 * limits.LARGEST_RECORDED_CALL):
            return True
        self.refusals[device.name] = "its input is too large for the memory that is free"
        return False

    def run(self) -> None:
        for device in self.devices:
            self.context.progress(f"{device.name}: {self.op.name}")
            if not self.op.runs_on(device.name):
                self.statuses[device.name] = NO_KERNEL
            elif self.samples:
                self._vary(device)
            elif device.kind == "meta" and self.op.takes_tensors and not self.op.takes_path:
                self._meta_alone(device)
            status = self.statuses.setdefault(device.name, NOT_EXERCISED)
            tally = self.context.results.devices[device.name]
            tally.ops[self.op.name] = status
            if status == NOT_EXERCISED:
                tally.not_exercised += 1
        self._explain()

    def _explain(self) -> None:
        idle = [name for name in self.statuses if self.statuses[name] == NOT_EXERCISED]
        if idle and not self.samples:
            refusal = next((why for name, why in self.refusals.items() if name != "meta"), "")
            self.context.results.gap(self.op.name, self.why_no_sample, wording.brief(refusal))
            return
        for name in idle:
            refusal = wording.brief(self.refusals.get(name, ""))
            self.context.results.gap(self.op.name, f"the call does not run on {name}", refusal)

    def _vary(self, device: Device) -> None:
        # One cause, one finding: a kind of variation is dropped once it has shown a fault.
        faulty: set[str] = set()
        for sample in self.samples:
            for variation in self._plan(sample, device):
                if variation[0] in faulty:
                    continue
                reply = self._run(sample, device, variation)
                if reply.passed:
                    self.context.results.devices[device.name].passed += 1
                    self.statuses.setdefault(device.name, PASSED)
                elif reply.fault or reply.death:
                    faulty.add(variation[0])
                if variation == ["plain"] and not reply.passed:
                    break
            if "plain" in faulty:
                break

    def _plan(self, sample: Sample, device: Device) -> Iterator[list[str]]:
        if self._fits(sample, device):
            supervisor = self.context.supervisor
            reply = supervisor.case(
                "variations.plan", op=self.op.name, sample=sample, device=device.target
            )
            self._record(reply, device, ["plain"])
            yield from reply.value or ()

    def _meta_alone(self, device: Device) -> None:
        reply = self.context.supervisor.case(
            "variations.meta_without_sample",
            op=self.op.name,
            universal=self.op.is_universal_on(device.name),
            avoid=self.crashing_guesses,
        )
        self._record(reply, device, ["meta"], is_guessed=True)

    def _run(self, sample: Sample, device: Device, variation: list[str]) -> Reply:
        reply = self.context.supervisor.case(
            "variations.run",
            op=self.op.name,
            sample=sample,
            device=device.target,
            variation=variation,
            universal=self.op.is_universal_on(device.name),
        )
        self._record(reply, device, variation)
        return reply

    def check_sharding(self, member: str) -> None:
        context, name = self.context, self.op.name
        what = f"the sharding rules of {name}"
        if not self.samples:
            context.results.gap(what, "no call to it succeeded; record one with --examples")
        wrong: set[str] = set()
        for sample in self.samples:
            home = next((item for item in self.devices if item.target == sample["home"]), CPU)
            listed = context.supervisor.case("sharding.plan", op=name, sample=sample)
            if not listed.passed:
                context.results.gap(
                    what, context.environment.tidy(listed.skipped or "they cannot be read")
                )
            for rule, inputs, outputs in listed.value or ():
                if rule in wrong:
                    continue
                arguments = {"op": name, "sample": sample, "inputs": inputs, "outputs": outputs}
                reply = context.supervisor.case("sharding.check", **arguments)
                if reply.passed and home.name in context.results.devices:
                    context.results.devices[home.name].passed += 1
                elif reply.skipped:
                    context.results.gap(
                        f"{rule} of {name}", context.environment.tidy(reply.skipped)
                    )
                elif not reply.passed:
                    wrong.add(rule)
                    self._record(reply, home, ["sharding", rule], member=member)
                    table = context.results.devices.get(home.name)
                    if table and name in table.ops:
                        table.ops[name] = self.statuses[home.name]

    def _record(
        self,
        reply: Reply,
        device: Device,
        variation: list[str],
        *,
        is_guessed: bool = False,
        member: str | None = None,
    ) -> None:
        context, op = self.context, self.op
        if reply.bug:
            context.note_bug(f"{op.name} on {device.name}", reply)
        elif reply.skipped:
            self.refusals.setdefault(device.name, context.environment.tidy(reply.skipped))
        elif reply.death and reply.journal.get("preparing", not reply.journal.get("code")):
            self.refusals.setdefault(device.name, f"making its input {reply.death}")
        elif reply.fault or reply.death:
            # The reference call may be the one that died.
            where = reply.journal.get("device", device.target) if reply.death else device.target
            device = next((item for item in (device, *self.devices) if item.target == where), CPU)
            fault = reply.fault or self._as_fault(reply, device, variation)
            self._add(fault, device, variation, is_guessed or self.is_guessed, member or op.member)

    def _as_fault(self, reply: Reply, device: Device, variation: list[str]) -> dict[str, Any]:
        topic = Topic.OUT if variation[0] == "out" else Topic.CRASH
        unvaried = variation[0] in ("plain", "meta") and device.kind != "cpu"
        # A guess that dies on its home device too shows only that it is not validated.
        spared_by_cpu = device.kind == "meta" or any(item["on_cpu"] for item in self.samples)
        if unvaried and spared_by_cpu and self.op.is_universal_on(device.name):
            topic = Topic.CLAIM
        text = f"{reply.death}{wording.circumstance(variation)}"
        return {"topic": topic, "text": text, "code": reply.journal["code"], "details": {}}

    def _add(
        self,
        fault: dict[str, Any],
        device: Device,
        variation: list[str],
        is_guessed: bool,
        member: str | None,
    ) -> None:
        context, op, topic = self.context, self.op, Topic(fault["topic"])
        details = {"op": op.name, "schema": op.schema, **fault["details"]}
        details["input"] = "guessed" if is_guessed else "recorded"
        is_fact = details.pop("certain", False) or topic is Topic.CLAIM or not is_guessed
        text = context.environment.tidy(fault["text"])
        message = f"{op.name} on {device.name} {text}"
        if topic is Topic.SHARDING:
            message = f"{op.name} {text}"
        elif topic is Topic.CLAIM:
            message = f"{op.name} claims every backend ({op.claim}), but on {device.name} it {text}"
        severity = certainty(is_fact and not fault.get("doubtful"))
        if self.statuses.get(device.name) != FAILED:
            self.statuses[device.name] = FAILED if severity is Severity.ERROR else WARNING
        if not is_fact:
            message += "; the input was guessed"
        context.results.faults.append(
            Fault(
                topic,
                " ".join([op.name, *(variation if topic is Topic.SHARDING else variation[:1])])
                if topic in (Topic.RESULT, Topic.SHARDING)
                else op.name,
                severity,
                message,
                (member or context.contents.member_of("torch._C"),),
                device.name,
                context.reproducer(fault["code"]),
                details,
            )
        )

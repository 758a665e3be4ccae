"""Stage 2: torch's core kernels on each device."""

from __future__ import annotations

from typing import Any

from builddoctor.smoke import limits
from builddoctor.smoke.devices import Device, Survey
from builddoctor.smoke.results import Fault, Topic, certainty
from builddoctor.smoke.supervisor import Reply, Supervisor
from builddoctor.smoke.trial import Trial

OVERRIDE_WARNING = "Overriding a previously registered kernel"
BAD_INDEX = "a device index out of range"
INT32_BYTES = 4


class Core:
    def __init__(self, trial: Trial, survey: Survey, device: Device) -> None:
        self.trial, self.survey, self.device = trial, survey, device
        self.tally = trial.results.devices[device.name]
        self.provider = self._provider()
        self.overrides = OVERRIDE_WARNING in trial.supervisor.worker.log

    def _provider(self) -> str | None:
        """The member that provides this device's kernels, if the wheel does."""
        contents = self.trial.contents
        if self.device.kind != self.survey.backend.lower():
            return contents.member_of("torch._C") if contents.is_torch else None
        entry_points = f"{contents.wheel.dist_info}/entry_points.txt"
        return self.survey.backend_member or (entry_points if contents.is_autoloaded else None)

    def run_kernels(self) -> None:
        trial, device = self.trial, self.device
        shared = {
            "device": device.target,
            "elements": device.case_bytes(limits.LARGEST_CORE_CASE) // INT32_BYTES,
            "count": len(self.survey.named(device.kind)),
        }
        failed = set()
        seconds: float | None = trial.first_time_seconds
        for case in trial.supervisor.value(
            "core.plan", device=device.target, deep=trial.options.deep
        ):
            name, action = case["name"], f"core.{case['action']}"
            cause = BAD_INDEX if BAD_INDEX in name else name
            if cause in failed:
                continue
            trial.progress(f"{device.name}: {name}")
            seconds = trial.slow_seconds if case.get("slow") else seconds
            arguments = {**case, **shared}
            del arguments["action"]
            reply = trial.supervisor.case(action, seconds, **arguments)
            seconds = None
            label = (
                f"{name} in {case['dtype']}" if case.get("dtype", "float32") != "float32" else name
            )
            if self._record(label, cause, reply, (action, arguments)):
                failed.add(cause)
            elif reply.skipped and case.get("slow"):
                trial.results.gap(f"{name} on {device.name}", trial.environment.tidy(reply.skipped))

    def run_opinfo(self) -> None:
        trial, device = self.trial, self.device
        what = f"OpInfo samples on {device.name}"
        if self.provider is None:
            trial.results.gap(what, "they test torch or a backend, and this wheel is neither")
            return
        listed = trial.supervisor.case("opinfo.plan", trial.first_time_seconds)
        if not listed.passed:
            reason = listed.skipped or f"loading them {listed.death or 'fails'}"
            trial.results.gap(what, reason, required=True)
            return
        trial.supervisor.extend_setup("opinfo.plan")
        for name in listed.value:
            trial.progress(f"{device.name}: OpInfo {name}")
            reply = trial.supervisor.case("opinfo.samples", name=name, device=device.target)
            self._record(f"{name} on its OpInfo sample", f"OpInfo {name}", reply, None)
        # Importing the samples freezes torch's flags, which other cases may set.
        trial.supervisor.setup.pop()
        trial.supervisor.restart()

    def _record(
        self, label: str, cause: str, reply: Reply, request: tuple[str, dict[str, Any]] | None
    ) -> bool:
        """Returns whether the case went wrong."""
        trial, device = self.trial, self.device
        if reply.passed:
            self.tally.passed += 1
            return False
        if reply.bug:
            trial.note_bug(f"{label} on {device.name}", reply)
        if not (reply.fault or reply.death):
            self.tally.not_exercised += 1
            return False
        fault = reply.fault or {"text": str(reply.death), "code": reply.journal.get("code", "")}
        text = trial.environment.tidy(fault["text"])
        member = self._culprit(request)
        if member is None:
            self.tally.not_exercised += 1
            reason = f"torch {self.survey.version}'s own kernel, not this wheel's, {text}"
            trial.results.gap(f"{label} on {device.name}", reason)
            return True
        trial.results.faults.append(
            Fault(
                Topic.DEVICE,
                f"{cause} {device.kind}",
                certainty(not fault.get("doubtful")),
                f"{label} on {device.name} {text}",
                (member,),
                device.name,
                trial.reproducer(fault["code"], wheel=not trial.contents.is_torch),
                {"case": label, **fault.get("details", {})},
            )
        )
        return True

    def _culprit(self, request: tuple[str, dict[str, Any]] | None) -> str | None:
        """The member to blame, or None if the case fails without the wheel's kernels too."""
        trial = self.trial
        if self.provider:
            if trial.contents.is_torch or request is None or BAD_INDEX in request[1]["name"]:
                return self.provider
            on_cpu = trial.supervisor.case(request[0], **request[1] | {"device": "cpu"})
            return None if on_cpu.fault or on_cpu.death else self.provider
        packages = trial.contents.packages(trial.environment.extension_suffixes)
        if not (self.overrides and request and packages):
            return None
        with Supervisor(trial.environment, trial.first_time_seconds) as control:
            passes = control.ask(request[0], **request[1]).passed
        return trial.contents.member_of(packages[0]) if passes else None

"""Stage 2: torch's core kernels on each device."""

from __future__ import annotations

from typing import Any

from builddoctor.model import limits
from builddoctor.smoke.context import SmokeContext
from builddoctor.smoke.devices import Device, Inventory
from builddoctor.smoke.observations import Fault, Topic, certainty
from builddoctor.smoke.supervisor import Reply, Supervisor

OVERRIDE_WARNING = "Overriding a previously registered kernel"
BAD_INDEX = "a device index out of range"
INT32_BYTES = 4


class Core:
    def __init__(self, context: SmokeContext, inventory: Inventory, device: Device) -> None:
        self.context, self.inventory, self.device = context, inventory, device
        self.tally = context.results.devices[device.name]
        self.provider = self._provider()
        self.overrides = OVERRIDE_WARNING in context.supervisor.worker.log

    def _provider(self) -> str | None:
        """The member that provides this device's kernels, if the wheel does."""
        contents = self.context.contents
        if self.device.kind != self.inventory.backend.lower():
            return contents.member_of("torch._C") if contents.is_torch else None
        entry_points = f"{contents.wheel.dist_info}/entry_points.txt"
        return self.inventory.backend_member or (entry_points if contents.is_autoloaded else None)

    def run_kernels(self) -> None:
        context, device = self.context, self.device
        shared = {
            "device": device.target,
            "elements": device.case_bytes(limits.LARGEST_CORE_CASE) // INT32_BYTES,
            "count": len(self.inventory.named(device.kind)),
        }
        failed = set()
        seconds: float | None = context.first_time_seconds
        for case in context.supervisor.value(
            "core.plan", device=device.target, deep=context.options.deep
        ):
            name, action = case["name"], f"core.{case['action']}"
            cause = BAD_INDEX if BAD_INDEX in name else name
            if cause in failed:
                continue
            context.progress(f"{device.name}: {name}")
            seconds = context.slow_seconds if case.get("slow") else seconds
            arguments = {**case, **shared}
            del arguments["action"]
            reply = context.supervisor.case(action, seconds, **arguments)
            seconds = None
            label = (
                f"{name} in {case['dtype']}" if case.get("dtype", "float32") != "float32" else name
            )
            if self._record(label, cause, reply, (action, arguments)):
                failed.add(cause)
            elif reply.skipped and case.get("slow"):
                context.results.gap(
                    f"{name} on {device.name}", context.environment.tidy(reply.skipped)
                )

    def run_opinfo(self) -> None:
        context, device = self.context, self.device
        what = f"OpInfo samples on {device.name}"
        if self.provider is None:
            context.results.gap(what, "they test torch or a backend, and this wheel is neither")
            return
        listed = context.supervisor.case("opinfo.plan", context.first_time_seconds)
        if not listed.passed:
            reason = listed.skipped or f"loading them {listed.death or 'fails'}"
            context.results.gap(what, reason, required=True)
            return
        context.supervisor.extend_setup("opinfo.plan")
        for name in listed.value:
            context.progress(f"{device.name}: OpInfo {name}")
            reply = context.supervisor.case("opinfo.samples", name=name, device=device.target)
            self._record(f"{name} on its OpInfo sample", f"OpInfo {name}", reply, None)
        # Importing the samples freezes torch's flags, which other cases may set.
        context.supervisor.setup.pop()
        context.supervisor.restart()

    def _record(
        self, label: str, cause: str, reply: Reply, request: tuple[str, dict[str, Any]] | None
    ) -> bool:
        """Returns whether the case went wrong."""
        context, device = self.context, self.device
        if reply.passed:
            self.tally.passed += 1
            return False
        if reply.bug:
            context.note_bug(f"{label} on {device.name}", reply)
        if not (reply.fault or reply.death):
            self.tally.not_exercised += 1
            return False
        fault = reply.fault or {"text": str(reply.death), "code": reply.journal.get("code", "")}
        text = context.environment.tidy(fault["text"])
        member = self._culprit(request)
        if member is None:
            self.tally.not_exercised += 1
            reason = f"torch {self.inventory.version}'s own kernel, not this wheel's, {text}"
            context.results.gap(f"{label} on {device.name}", reason)
            return True
        context.results.faults.append(
            Fault(
                Topic.DEVICE,
                f"{cause} {device.kind}",
                certainty(not fault.get("doubtful")),
                f"{label} on {device.name} {text}",
                (member,),
                device.name,
                context.reproducer(fault["code"], wheel=not context.contents.is_torch),
                {"case": label, **fault.get("details", {})},
            )
        )
        return True

    def _culprit(self, request: tuple[str, dict[str, Any]] | None) -> str | None:
        """The member to blame, or None if the case fails without the wheel's kernels too."""
        context = self.context
        if self.provider:
            if context.contents.is_torch or request is None or BAD_INDEX in request[1]["name"]:
                return self.provider
            on_cpu = context.supervisor.case(request[0], **request[1] | {"device": "cpu"})
            return None if on_cpu.fault or on_cpu.death else self.provider
        packages = context.contents.packages(context.environment.extension_suffixes)
        if not (self.overrides and request and packages):
            return None
        with Supervisor(context.environment, context.first_time_seconds) as control:
            passes = control.ask(request[0], **request[1]).passed
        return context.contents.member_of(packages[0]) if passes else None

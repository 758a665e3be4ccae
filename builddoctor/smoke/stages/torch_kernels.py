"""Stage 2: torch's core kernels on each device."""

from dataclasses import replace

from builddoctor.model import limits
from builddoctor.model.unchecked import Omitted
from builddoctor.platforms.devices import kind_of
from builddoctor.smoke import devices
from builddoctor.smoke.context import SmokeContext
from builddoctor.smoke.observations import CoreFault
from builddoctor.smoke.supervisor import Reply, Supervisor
from builddoctor.smoke.worker.core_cases import BAD_INDEX, COMPILED, KERNELS, ON_META, REFUSALS
from builddoctor.smoke.worker.messages import CoreCase, Device, Inventory, ListOpInfo, OpInfoCase
from builddoctor.smoke.worker.outcomes import Compared, Fault, NotExercised, Outcome, Refused
from builddoctor.system.processes import Death

OVERRIDE_WARNING = "Overriding a previously registered kernel"
# The cause that the cases in `BAD_INDEX` share.
INDEX_CAUSE = "bad_index"
INT32_BYTES = 4


class TorchKernels:
    """The core cases on one device, and the member of the wheel that answers for them, if any."""

    def __init__(self, context: SmokeContext, inventory: Inventory, device: Device) -> None:
        self.context, self.inventory, self.device = context, inventory, device
        self.tally, index = context.seen.devices[device.name], context.index
        self.overrides = OVERRIDE_WARNING in context.supervisor.worker.log
        self.provider = index.member_of("torch._C") if index.is_torch else None
        if kind_of(device.name) == inventory.backend.lower():
            entry_points = f"{index.wheel.dist_info}/entry_points.txt"
            self.provider = inventory.backend_member or (
                entry_points if index.is_autoloaded else None
            )

    def _cases(self) -> list[tuple[str, str, str]]:
        """The cause, name and dtype of each. One that tests a refusal has no dtype."""
        if self.device.target == "meta":
            return [(name, name, "float32") for name in ON_META]
        kernels = (*KERNELS, *(COMPILED if self.context.plan.deep else ()))
        cases = [(case.name, case.name, dtype) for case in kernels for dtype in case.dtypes]
        cases += [(case.name, case.name, "") for case in REFUSALS]
        return cases + [
            (INDEX_CAUSE, case.name, "") for case in BAD_INDEX if ":" in self.device.target
        ]

    def run_kernels(self) -> None:
        context, device, failed = self.context, self.device, set()
        elements = devices.case_bytes(device, limits.LARGEST_CORE_CASE) // INT32_BYTES
        count = len(devices.named(self.inventory, kind_of(device.name)))
        # On an accelerator, any case may be the first to start a library.
        seconds = context.first_time_seconds if ":" in device.target else None
        for cause, name, dtype in self._cases():
            if cause in failed:
                continue
            context.progress(f"{device.name}: {name}")
            case = CoreCase(name, dtype, device.target, elements, count)
            is_slow = any(name == item.name for item in COMPILED)
            reply = context.supervisor.case(case, context.slow_seconds if is_slow else seconds)
            if isinstance(reply.result, NotExercised) and reply.result.is_moot:
                continue
            label = name if dtype in ("", "float32") else f"{name} in {dtype}"
            if self._record(label, cause, reply, None if cause == INDEX_CAUSE else case):
                failed.add(cause)
            elif dtype and isinstance(reply.result, Refused):
                self._note_refusal(label, case, reply.result)

    def _note_refusal(self, label: str, case: CoreCase, refusal: Refused) -> None:
        context, name = self.context, self.device.name
        text = context.environment.tidy(refusal.reason)
        # torch promises float32 on the devices that it comes with, so a library must be broken.
        if context.index.is_torch and case.dtype == "float32" and kind_of(name) in ("cuda", "rocm"):
            context.seen.omit(
                Omitted.OP_REFUSED, case.name, f"it fails with {text}", f"{label} on {name}"
            )
        else:
            kind = Omitted.CASE if self.provider else Omitted.DEPENDENCY_FAULT
            context.seen.omit(kind, case.name, f"it is refused with {text}", f"{label} on {name}")

    def run_opinfo(self) -> None:
        context, device = self.context, self.device
        what = f"OpInfo samples on {device.name}"
        if self.provider is None:
            reason = "they test torch or a backend, and this wheel is neither"
            context.seen.omit(Omitted.DEPENDENCY_FAULT, device.name, reason, what)
            return
        listed = context.supervisor.case(ListOpInfo(), context.first_time_seconds)
        if listed.trouble:
            context.seen.omit(Omitted.OPINFO, device.name, listed.trouble, what)
            return
        for name in listed.value:
            context.progress(f"{device.name}: OpInfo {name}")
            reply = context.supervisor.case(
                OpInfoCase(name, device.target), context.first_time_seconds
            )
            self._record(f"{name} on its OpInfo sample", f"OpInfo {name}", reply, None)
        # Importing the samples freezes torch's flags, which other cases may set.
        context.supervisor.restart()

    def _record(self, label: str, cause: str, reply: Reply[Outcome], case: CoreCase | None) -> bool:
        """Note how a case ended, and say whether it went wrong."""
        context, name, outcome = self.context, self.device.name, reply.result
        if isinstance(outcome, Death):
            outcome = Fault("device", str(outcome), reply.journal.code)
        if not isinstance(outcome, Fault):
            self.tally.count(outcome)
            self.tally.passed_in_torch += isinstance(outcome, Compared) and not self.provider
            return False
        fault = context.completed(outcome, wheel=not context.index.is_torch)
        if member := self._culprit(case):
            context.seen.faults.append(CoreFault(fault, name, member, label, cause))
        else:
            self.tally.not_exercised += 1
            reason = f"torch {self.inventory.version}'s own kernel, not this wheel's, {fault.text}"
            context.seen.omit(Omitted.DEPENDENCY_FAULT, label, reason, f"{label} on {name}")
        return True

    def _culprit(self, case: CoreCase | None) -> str | None:
        """The member at fault, or None if the case fails without the wheel's kernels too."""
        context = self.context
        if self.provider:
            if context.index.is_torch or case is None:
                return self.provider
            on_cpu = context.supervisor.case(replace(case, device="cpu")).result
            return None if isinstance(on_cpu, Fault | Death) else self.provider
        packages = context.index.packages(context.environment.extension_suffixes)
        if not (self.overrides and case and packages):
            return None
        with Supervisor(context.environment, context.first_time_seconds) as control:
            is_wrong_anyway = isinstance(control.ask(case).result, Fault | Death)
        return None if is_wrong_anyway else context.index.member_of(packages[0])

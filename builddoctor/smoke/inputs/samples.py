"""Find calls that an op accepts: recorded ones, those that other ops make, or guesses."""

from collections.abc import Sequence
from dataclasses import replace

from builddoctor.model import limits
from builddoctor.smoke import dispatch
from builddoctor.smoke.inputs.recordings import Recording
from builddoctor.smoke.stages.op_cases import CPU, PLAIN, OpCases, is_accepted
from builddoctor.smoke.worker.messages import Device, Guess, RecordInner, Sample
from builddoctor.smoke.worker.outcomes import Fault
from builddoctor.system.processes import Death


class Samples:
    """An op's samples. Each has a home: a real device on which it succeeds, the CPU if possible."""

    def __init__(self, cases: OpCases) -> None:
        self.cases, self.op = cases, cases.op
        self.found: list[Sample] = []
        self.why_none = "no recorded call can be replayed"
        real = [CPU, *(item for item in cases.devices if item.target not in ("cpu", "meta"))]
        self.homes = [device for device in real if dispatch.runs_on(self.op, device.name)]

    def find(self, recorded: Sequence[Sample], derived: Sequence[Sample]) -> None:
        """`derived` come from other ops: a caller's, or those of an `out` variant's plain form."""
        if self.op.takes_path:
            self.why_none = "a file path is never invented, nor a call with one replayed"
        elif not self.homes:
            self.why_none = "no kernel for a device that is here"
        else:
            for sample in recorded or derived:
                self._find_home(sample, self.homes)
            if not (recorded or self.found or self.cases.faulty_on):
                self.why_none = (
                    "no guessed input is accepted; record a call with --tests or --examples"
                )
                guesses = ((self._guess(home), home) for home in self.homes)
                if guess := next((pair for pair in guesses if pair[0]), None):
                    assert guess[0]
                    self._find_home(guess[0], [guess[1]])

    def _find_home(self, source: Sample, homes: list[Device]) -> None:
        for home in homes:
            sample = replace(source, home=home.target)
            if self.cases.fits(sample, home) and is_accepted(self.cases.run(sample, home, PLAIN)):
                self.found.append(sample)
                return

    def _guess(self, home: Device) -> Sample | None:
        cases, supervisor = self.cases, self.cases.context.supervisor
        # A GPU's first call may compile a kernel.
        seconds = min(supervisor.seconds, limits.SEARCH_SECONDS) if home is CPU else None
        forks, avoid = supervisor.worker.forks, cases.crashing_guesses
        most = limits.CRASHES_EACH_FORKED_SEARCH if forks else limits.CRASHES_EACH_SEARCH
        while len(avoid) < most:
            reply = supervisor.ask(Guess(self.op.name, home.target, tuple(avoid)), seconds)
            if reply.journal.choice is None or not isinstance(reply.result, Death | Fault):
                if not (isinstance(reply.result, Sample) and reply.result.is_unconstrained):
                    supervisor.renew_fork()
                if reply.trouble:
                    cases.outcome(reply, None, home, PLAIN)
                return None if reply.trouble else reply.value
            avoid.append(reply.journal.choice)
            if reply.death and reply.death.status is None:
                supervisor.forget_hang()
                cases.refusals[home.name] = f"with a guess, it {reply.death}"
                break
            if home.name not in cases.faulty_on:
                # The worker is new, so this is the confirmation.
                sample = Sample(self.op.name, home.target, choice=avoid[-1], is_guessed=True)
                cases.outcome(cases.ask(sample, home, PLAIN), None, home, PLAIN)
        return None

    def inner_calls(self) -> dict[str, list[Sample]]:
        """The calls that the first sample makes to the wheel's other ops, forward and backward."""
        if not (self.found and self.op.member and dispatch.is_wrapper(self.op)):
            return {}
        context, sample, recording = self.cases.context, self.found[0], Recording()
        directory = context.new_directory()
        context.supervisor.case(RecordInner(sample, directory, limits.LARGEST_RECORDED_CALL))
        recording.add(directory)
        return {op: recording.samples(op, sample) for op in recording.calls}

"""Find calls that an op accepts: recorded ones, those that other ops make, or guesses."""

import difflib
import heapq
from collections.abc import Mapping, Sequence
from dataclasses import replace

from builddoctor.model import limits
from builddoctor.smoke import dispatch
from builddoctor.smoke.inputs.recordings import Recording
from builddoctor.smoke.op_cases import CPU, PLAIN, OpCases, is_accepted
from builddoctor.smoke.worker.messages import Device, Guess, Op, RecordInner, Sample
from builddoctor.smoke.worker.outcomes import Fault
from builddoctor.system.processes import Death

NO_GUESS = "no guessed input is accepted; record a call with --tests or --examples"
MOST_RELATIVES = 3


def _relatives(op: Op, accepted: Mapping[str, tuple[Op, Sample]]) -> list[Sample]:
    """The guesses of the ops that share most arguments with this one, and most of its name."""
    names = set(op.arguments)

    def shared(other: str) -> int:
        return len(names.intersection(accepted[other][0].arguments))

    close = heapq.nlargest(MOST_RELATIVES, accepted, key=shared)
    close = [name for name in close if shared(name) > max(len(names) // 2, MOST_RELATIVES - 1)]
    close += difflib.get_close_matches(op.name, accepted, MOST_RELATIVES, 0.7)
    return [accepted[name][1] for name in dict.fromkeys(close)]


class Samples:
    """An op's samples. Each has a home: a real device on which it succeeds, the CPU if possible."""

    def __init__(self, cases: OpCases) -> None:
        self.cases, self.op = cases, cases.op
        self.found: list[Sample] = []
        self.why_none = "no recorded call can be replayed"
        self.wants_guess = False
        # The relatives that a search has started from.
        self.tried: list[Sample] | None = None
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
            self.wants_guess = not (recorded or self.found)

    def guess(self, accepted: Mapping[str, tuple[Op, Sample]]) -> None:
        """`accepted` has the guesses of other ops. A later call tries only what is new in it."""
        is_second, known = self.tried is not None, self.tried or []
        relatives = tuple(item for item in _relatives(self.op, accepted) if item not in known)
        self.tried, self.why_none = [*known, *relatives], NO_GUESS
        for home in self.homes if relatives or not is_second else ():
            request = Guess(self.op.name, home.target, (), relatives, is_second)
            if guess := self._guess(request, home):
                self._find_home(guess, [home])
                self.wants_guess = False
                return

    def _find_home(self, source: Sample, homes: list[Device]) -> None:
        for home in homes:
            sample = replace(source, home=home.target)
            if self.cases.fits(sample, home) and is_accepted(self.cases.run(sample, home, PLAIN)):
                self.found.append(sample)
                return

    def _guess(self, request: Guess, home: Device) -> Sample | None:
        cases, supervisor = self.cases, self.cases.context.supervisor
        # A GPU's first call may compile a kernel.
        seconds = (
            min(supervisor.seconds, limits.SEARCH_SECONDS) if home is CPU else supervisor.seconds
        )
        forks, avoid = supervisor.worker.forks, cases.crashing_guesses
        most = limits.CRASHES_EACH_FORKED_SEARCH if forks else limits.CRASHES_EACH_SEARCH
        most = most if self.op.member else limits.CRASHES_EACH_SEARCH
        tries = limits.SEARCH_TRIES if self.op.member else limits.SWEEP_TRIES
        request = replace(request, seconds=seconds * 0.7, tries=tries)
        while len(avoid) < most:
            reply = supervisor.ask(replace(request, avoid=tuple(avoid)), seconds)
            if reply.journal.choice is None or not isinstance(reply.result, Death | Fault):
                if not (isinstance(reply.result, Sample) and reply.result.is_unconstrained):
                    supervisor.renew_fork()
                if reply.trouble:
                    cases.outcome(reply, None, home, PLAIN)
                return None if reply.trouble else reply.value
            sample = Sample(self.op.name, home.target, choice=reply.journal.choice, is_guessed=True)
            if reply.journal.preparing:  # only its fake kernel has died, as a case will show
                return sample
            avoid.append(sample.choice)
            if reply.death and reply.death.status is None:
                supervisor.forget_hang()
                cases.refusals[home.name] = f"with a guess, it {reply.death}"
                break
            if home.name not in cases.faulty_on:
                # The worker is new, so this is the confirmation.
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

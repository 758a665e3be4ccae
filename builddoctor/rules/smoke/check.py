"""The check behind every smoke rule."""

from collections.abc import Iterator

from builddoctor.artifacts.model import Kind
from builddoctor.model.unchecked import Omitted
from builddoctor.rules import Rule, Subject, checks
from builddoctor.rules.catalogue import Outcome
from builddoctor.rules.smoke import declarations


@checks(*(value for value in vars(declarations).values() if isinstance(value, Rule)))
def smoke(subject: Subject) -> Iterator[Outcome]:
    artifact, what = subject.artifact, "smoke tests"
    if artifact.kind is Kind.SDIST:
        return
    if not subject.options.smoke:
        yield subject.unchecked(Omitted.SMOKE_OFF, [], what, "--no-smoke was given")
    elif artifact.damaged or not artifact.members:
        yield subject.unchecked(Omitted.SMOKE_DAMAGED, [], what, "the wheel cannot be installed")
    else:
        # Only now, so that a static check does not pay for importing the smoke stages.
        from builddoctor.rules.smoke.judging.outcomes import run_and_judge

        yield from run_and_judge(subject)

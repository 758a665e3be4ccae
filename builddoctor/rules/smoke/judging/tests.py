"""Tests, examples and test programs that fail."""

import re
from pathlib import PurePath

from builddoctor.model.english import files, listing
from builddoctor.rules import Finding, Subject
from builddoctor.rules.smoke.declarations import SMOKE_TEST_BINARY, SMOKE_TESTS
from builddoctor.smoke.observations import FailedProgram, FailedRun
from builddoctor.system.processes import describe_status, is_crash

# As pytest and unittest name a test in their summaries.
FAILED_TEST = re.compile(r"^(?:FAILED|FAIL:|ERROR:?) (\w\S*)", re.MULTILINE)


def judge_tests(subject: Subject, run: FailedRun) -> Finding:
    status, key = run.death.status, PurePath(run.name).name if run.is_example else run.name
    how = f"{run.death}; --case-timeout gives it more"
    if status is not None:
        verb = "crashes" if is_crash(status) else "fails"
        how = f"{verb} against the installed wheel ({describe_status(status)})"
    return SMOKE_TESTS.finding(
        subject,
        f"the example {run.name} {how}" if run.is_example else f"`{run.name}` {how}",
        [],
        key=key,
        details={"example" if run.is_example else "command": run.name, "log": run.output},
        # So that a baseline accepts these failures, and no later ones.
        exact_items=[describe_status(status), *FAILED_TEST.findall(run.output)],
    )


def judge_program(subject: Subject, failed: FailedProgram) -> Finding:
    member, cases, death, output = failed
    is_plain = death.status is not None and not is_crash(death.status)
    how = f"fails ({describe_status(death.status)})" if is_plain else str(death)
    return SMOKE_TEST_BINARY.finding(
        subject,
        f"{files([member])} {how}" + (f" in {listing(cases)}" if cases else ""),
        [member],
        key=f"tests of {member}",
        fix="Run the program, and mend the case or the code that it tests",
        details={"cases": cases, "log": output},
        exact_items=cases,
    )

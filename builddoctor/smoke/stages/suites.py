"""GoogleTest, Catch2 and doctest programs: how to know them, list their tests and run them."""

import mmap
import re
from pathlib import Path
from typing import NamedTuple

from builddoctor.artifacts.model import Member
from builddoctor.model import limits
from builddoctor.platforms.file_patterns import TEST_PROGRAM_PATH
from builddoctor.smoke.context import SmokeContext
from builddoctor.smoke.environment.overlay import link
from builddoctor.smoke.observations import FailedProgram
from builddoctor.system import processes
from builddoctor.system.processes import Death


class Framework(NamedTuple):
    """Text that shows a framework in a program, and patterns for the case names in its output."""

    signs: tuple[bytes, ...]
    listing_option: str
    failed: str
    started: str | None = None


FRAMEWORKS = (
    Framework(
        (b"InitGoogleTest", b"InitGoogleMock", b"gtest_"),
        "--gtest_list_tests",
        r"^\[  FAILED  \] ([\w/]+\.[\w/]+)",
        r"^\[ RUN      \] (\S+)",
    ),
    Framework((b"--list-reporters",), "--list-reporters", r"^-{40,}\n(\S.*)\n(?:  .*\n)*-{40,}$"),
    Framework((b"dt-list-test-cases",), "--list-test-cases", r"^TEST CASE: +(.+)"),
)


def framework_of(member: Member, path: Path, *, is_registered: bool) -> Framework | None:
    """A tool may link a framework too, so it must also be named or registered as a test."""
    if not (is_registered or TEST_PROGRAM_PATH.search(member.name)):
        return None
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
        # doctest has the option that shows Catch2 as well.
        found = (x for x in reversed(FRAMEWORKS) if any(image.find(sign) >= 0 for sign in x.signs))
        return next(found, None)


def registered_with_ctest(context: SmokeContext) -> set[str]:
    """The file names that a build tree's `add_test` lines hold."""
    members = context.index.wheel.members.values()
    texts = (x.read_or_empty() for x in members if x.basename == "CTestTestfile.cmake")
    lines = re.findall(r"add_test\((.*)", b"".join(texts).decode(errors="replace"))
    return {word for line in lines for word in re.split(r'[\s"/\\)]+', line)}


def run_suite(
    context: SmokeContext, member: Member, framework: Framework, launcher: tuple[str, ...]
) -> FailedProgram | None:
    """It runs among links to the files beside it, so it finds its data and leaves nothing there."""
    environment, path = context.environment, context.environment.places[member.name]
    context.progress(f"Running {member.basename}")
    directory = Path(context.new_directory())
    for entry in path.parent.iterdir():
        link(entry, directory / entry.name)
    seconds = context.plan.case_timeout * limits.SLOW_FACTOR
    command = [*launcher, str(path)]
    done = processes.run(command, seconds, environment.variables, directory, as_one_stream=True)
    if done.status == 0:
        return None
    cases = re.findall(framework.failed, done.stdout, re.MULTILINE)
    if framework.started and (not cases or done.status is None or done.status < 0):
        cases += re.findall(framework.started, done.stdout, re.MULTILINE)[-1:]
    output = "\n".join(environment.tidy(done.stdout).splitlines()[-limits.QUOTED_LINES :])
    return FailedProgram(
        member.name, list(dict.fromkeys(cases)), Death(done.status, seconds), output
    )

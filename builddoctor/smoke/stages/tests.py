"""Run the project's tests and examples against the installed wheel, and record their op calls."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from builddoctor.model import limits
from builddoctor.model.unchecked import Omitted
from builddoctor.smoke.context import SmokeContext
from builddoctor.smoke.environment import installation, variables
from builddoctor.smoke.environment.interpreter import WORKER
from builddoctor.smoke.inputs.recordings import Recording
from builddoctor.smoke.observations import FailedRun
from builddoctor.smoke.worker.messages import Hook, encode
from builddoctor.system import processes
from builddoctor.system.processes import Death

# A line of a .pth file, which Python runs as it starts.
HOOK = "import runpy; runpy.run_path({!a})['start']('startup', {!a})\n"
# How a shell ends when it finds no such command, or cannot start it.
NOT_STARTED = (9009,) if sys.platform == "win32" else (126, 127)
# A shell adds this to the number of the signal that killed its command.
SIGNALLED = 128
FATAL_SIGNALS = (4, 6, 7, 8, 9, 11)
# The crash and its innermost frames, without the test runner's.
CRASH_REPORT = re.compile(r"(?:Fatal Python error|Windows fatal exception)(?:.*\n?){1,9}")
ABSENT_MODULE = re.compile(r"ModuleNotFoundError: No module named '([\w.]+)'")
# pytest puts them between the failures and its summary.
WARNINGS = re.compile(r"^=+ warnings summary =+$.*?(?=^=====|\Z)", re.MULTILINE | re.DOTALL)


def run_all(context: SmokeContext) -> Recording:
    plan, whole = context.plan, Recording()
    if plan.tests:
        installation.lend_tools(context.environment)
    for script in plan.examples:
        command = [context.environment.python, os.path.abspath(script)]
        _run(context, str(script), command, whole)
    for line in plan.tests:
        _run(context, line, line, whole)
    return whole


@contextlib.contextmanager
def _hooked(context: SmokeContext, directory: str) -> Iterator[None]:
    """Have each Python process of the environment log to a directory."""
    environment, index = context.environment, context.index
    site, settings = Path(environment.scheme["platlib"]), Path(directory, "hook.json")
    packages = index.packages(environment.extension_suffixes)
    homes = {name: str(site.joinpath(*name.split(".")[:-1])) for name in packages}
    hook = Hook(context.watch, directory, limits.LARGEST_RECORDED_CALL, homes, context.plan.ops)
    settings.write_text(encode(hook), encoding="utf-8")
    # Such files are run in the order of their names, and another may import the wheel.
    line = site / "0_builddoctor.pth"
    line.write_text(HOOK.format(str(WORKER), str(settings)), encoding="ascii")
    try:
        yield
    finally:
        line.unlink(missing_ok=True)


def _run(context: SmokeContext, name: str, command: Sequence[str], whole: Recording) -> None:
    """`command` is a line for the shell, or else an example's arguments."""
    context.progress(f"Running {name}")
    plan, seen, directory = context.plan, context.seen, context.new_directory()
    is_example = not isinstance(command, str)
    seconds = plan.case_timeout * (limits.SLOW_FACTOR if is_example else limits.TESTS_FACTOR)
    settings = variables.for_tests(context.environment.variables)
    with _hooked(context, directory):
        cwd = None if is_example else plan.tests_directory
        done = processes.run(command, seconds, settings, cwd, as_one_stream=True)
    own = Recording()
    for recording in (own, whole):
        recording.add(directory)
    kind, what = (Omitted.EXAMPLES, name) if is_example else (Omitted.TESTS, f"`{name}`")
    if not is_example and done.status in NOT_STARTED and not own.modules:
        seen.omit(kind, name, f"the command cannot be started ({done.last_line})", what)
    elif own.impostors:
        reason = f"it imports {min(own.impostors)} by its path, in the place of the wheel's copy"
        seen.omit(kind, name, reason, what)
    elif done.status != 0 and (lack := _lacks_a_tool(context, done.stdout)):
        seen.omit(kind, name, lack, what)
    elif done.status != 0:
        death = Death(_status(done.status, is_example), seconds)
        seen.failed_tests.append(FailedRun(name, is_example, death, _quoted(context, done.stdout)))
    elif not own.modules and _has_only_python_entries(context):
        reason = "it passes, but never imports the installed wheel; does it start another Python?"
        seen.omit(kind, name, reason, what)
    else:
        seen.loading.passed += 1


def _lacks_a_tool(context: SmokeContext, output: str) -> str | None:
    """On another Python than the user's, only some of the user's packages can be lent."""
    version, names = context.environment.tools_python, ABSENT_MODULE.findall(output)
    if version and (name := next(filter(context.index.is_others, names), None)):
        return (
            f"it needs {name}, and your test tools are for Python {version}; "
            "name an environment of the wheel's Python with --python"
        )
    return None


def _has_only_python_entries(context: SmokeContext) -> bool:
    """Whether there is no way to try the wheel but to import it."""
    index = context.index
    has_programs = any(item.executable for item in index.binaries.values())
    return bool(index.packages(context.environment.extension_suffixes)) and not has_programs


def _status(status: int | None, is_example: bool) -> int | None:
    is_signal = status and not is_example and status - SIGNALLED in FATAL_SIGNALS
    return SIGNALLED - status if status and is_signal and sys.platform != "win32" else status


def _quoted(context: SmokeContext, output: str) -> str:
    if crashes := list(CRASH_REPORT.finditer(output)):
        rest = output[crashes[-1].end() :].splitlines()
        later = (line for line in rest if not line.startswith(("  File ", "Extension modules")))
        output = output[: crashes[-1].end()] + "\n".join(later)
    lines = context.environment.tidy(WARNINGS.sub("", output)).rstrip().splitlines()
    return "\n".join(line[:400] for line in lines[-limits.QUOTED_LINES :])

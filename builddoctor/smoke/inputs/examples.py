"""Run the scripts given with --examples, and gather the op calls that they make."""

import os
from collections.abc import Iterable

from builddoctor.model import limits
from builddoctor.model.unchecked import Omitted
from builddoctor.smoke.context import SmokeContext, trouble
from builddoctor.smoke.environment import variables
from builddoctor.smoke.wheel_index import is_importable
from builddoctor.smoke.worker.messages import Import, ListRecordings, RunScript, Sample


def record(context: SmokeContext) -> tuple[Sample, ...]:
    directory, seen = context.environment.scratch / "calls", context.seen
    directory.mkdir()
    modules: list[str] = []
    shared = str(directory), os.getcwd(), variables.of_caller(), limits.LARGEST_RECORDED_CALL
    for script in context.plan.examples:
        context.progress(f"Recording {script.name}")
        before = len(os.listdir(directory))
        request = RunScript(os.path.abspath(script), *shared, every_op=context.index.is_torch)
        reply = context.supervisor.ask(request, context.slow_seconds)
        # A script may change any of torch's settings.
        context.supervisor.restart()
        failure, imported = (reply.trouble, reply.journal.modules) if reply.trouble else reply.value
        modules += imported
        if failure:
            reason = context.environment.tidy(failure)
            seen.omit(Omitted.EXAMPLES, str(script), reason, f"the rest of {script}")
        elif len(os.listdir(directory)) == before:
            reason = "it makes no call to the wheel's ops that can be replayed"
            seen.omit(Omitted.EXAMPLES, str(script), reason)
    if not context.index.is_torch:
        import_for_ops(context, modules, quietly=True)
    return context.supervisor.ask(ListRecordings(str(directory))).value


def import_for_ops(context: SmokeContext, modules: Iterable[str], *, quietly: bool = False) -> None:
    """Import modules that may register ops, kernels or rules."""
    for name in dict.fromkeys(filter(is_importable, modules)):
        before = context.registrations
        if not (cause := trouble(context.load(Import(name)))):
            context.keep(Import(name), f"import {name}" if context.registrations > before else "")
        elif not quietly:
            reason = "may register ops, but cannot be imported here"
            context.seen.omit(Omitted.LOAD, name, reason, detail=cause)

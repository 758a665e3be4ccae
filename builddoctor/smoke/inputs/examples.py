"""Run the scripts given with --examples, and gather the op calls that they make."""

from __future__ import annotations

import os
from collections import defaultdict
from pathlib import Path
from typing import Any

from builddoctor.model import limits
from builddoctor.smoke.context import SmokeContext
from builddoctor.smoke.environment import variables
from builddoctor.smoke.stages import imports
from builddoctor.smoke.wheel_index import is_importable

Recordings = dict[str, list[dict[str, Any]]]


def record(context: SmokeContext, state: imports.Imported) -> Recordings:
    directory = context.environment.scratch / "calls"
    directory.mkdir()
    modules: list[str] = []
    for script in context.options.examples:
        context.progress(f"Recording {script.name}")
        before = len(os.listdir(directory))
        reply = context.supervisor.ask(
            "recording.run_script",
            context.slow_seconds,
            script=os.path.abspath(script),
            directory=str(directory),
            cwd=str(Path.cwd()),
            variables=variables.of_caller(),
            largest=limits.LARGEST_RECORDED_CALL,
            every_op=context.contents.is_torch,
        )
        # A script may change any of torch's settings.
        context.supervisor.restart()
        modules += (reply.value or reply.journal).get("modules", [])
        failure = f"it {reply.death}" if reply.death else (reply.value or {}).get("failure")
        if reply.bug:
            context.note_bug(str(script), reply)
        elif failure:
            what = f"the rest of {script}"
            context.results.gap(what, context.environment.tidy(failure), required=True)
        elif len(os.listdir(directory)) == before:
            reason = "it makes no new call to the wheel's ops that can be replayed"
            context.results.gap(str(script), reason)
    if not context.contents.is_torch:
        import_for_ops(context, state, modules, quietly=True)
    recordings: Recordings = defaultdict(list)
    for entry in context.supervisor.value("recording.index", directory=str(directory)):
        recordings[entry["op"]].append(entry)
    return dict(recordings)


def import_for_ops(
    context: SmokeContext, state: imports.Imported, modules: list[str], *, quietly: bool = False
) -> None:
    """Import modules that may register ops, kernels or rules, unless the package has."""
    for name in dict.fromkeys(filter(is_importable, modules)):
        if context.supervisor.value("loading.is_imported", name=name):
            continue
        before = state.registrations
        reply = imports.ask_import(context, state, name)
        if imports.succeeded(reply):
            line = f"import {name}" if state.registrations > before else ""
            context.keep(imports.IMPORT, line, name=name)
        elif not quietly:
            cause = reply.death or context.environment.tidy(reply.value["errors"][0])
            context.results.gap(name, "may register ops, but cannot be imported here", str(cause))

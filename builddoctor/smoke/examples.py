"""Run the scripts given with --examples, and gather the op calls that they make."""

from __future__ import annotations

import os
from collections import defaultdict
from pathlib import Path
from typing import Any

from builddoctor.smoke import imports, limits, variables
from builddoctor.smoke.contents import is_importable
from builddoctor.smoke.trial import Trial

Recordings = dict[str, list[dict[str, Any]]]


def record(trial: Trial, state: imports.Imported) -> Recordings:
    directory = trial.environment.scratch / "calls"
    directory.mkdir()
    modules: list[str] = []
    for script in trial.options.examples:
        trial.progress(f"Recording {script.name}")
        before = len(os.listdir(directory))
        reply = trial.supervisor.ask(
            "recording.run_script",
            trial.slow_seconds,
            script=os.path.abspath(script),
            directory=str(directory),
            cwd=str(Path.cwd()),
            variables=variables.of_caller(),
            largest=limits.LARGEST_RECORDED_CALL,
            every_op=trial.contents.is_torch,
        )
        # A script may change any of torch's settings.
        trial.supervisor.restart()
        modules += (reply.value or reply.journal).get("modules", [])
        failure = f"it {reply.death}" if reply.death else (reply.value or {}).get("failure")
        if reply.bug:
            trial.note_bug(str(script), reply)
        elif failure:
            what = f"the rest of {script}"
            trial.results.gap(what, trial.environment.tidy(failure), required=True)
        elif len(os.listdir(directory)) == before:
            reason = "it makes no new call to the wheel's ops that can be replayed"
            trial.results.gap(str(script), reason)
    if not trial.contents.is_torch:
        import_for_ops(trial, state, modules, quietly=True)
    recordings: Recordings = defaultdict(list)
    for entry in trial.supervisor.value("recording.index", directory=str(directory)):
        recordings[entry["op"]].append(entry)
    return dict(recordings)


def import_for_ops(
    trial: Trial, state: imports.Imported, modules: list[str], *, quietly: bool = False
) -> None:
    """Import modules that may register ops, kernels or rules, unless the package has."""
    for name in dict.fromkeys(filter(is_importable, modules)):
        if trial.supervisor.value("loading.is_imported", name=name):
            continue
        before = state.registrations
        reply = imports.ask_import(trial, state, name)
        if imports.succeeded(reply):
            line = f"import {name}" if state.registrations > before else ""
            trial.keep(imports.IMPORT, line, name=name)
        elif not quietly:
            cause = reply.death or trial.environment.tidy(reply.value["errors"][0])
            trial.results.gap(name, "may register ops, but cannot be imported here", str(cause))

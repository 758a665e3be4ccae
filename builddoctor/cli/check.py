"""`check`, and the commands that run one family of its rules."""

import dataclasses
from pathlib import Path
from typing import Any

import click

from builddoctor.cli import output, parameters
from builddoctor.model.english import count
from builddoctor.model.errors import UsageError
from builddoctor.model.findings import Report, Suppressed
from builddoctor.system import files

PATHS_HELP = "PATH is a wheel, an sdist, a binary, or a directory of any of them or of sources."


def make_command(name: str, summary: str) -> click.Command:
    @click.command(name, help=f"{summary}\n\n{PATHS_HELP}")
    @click.argument(
        "paths", nargs=-1, required=True, metavar="PATH...", type=parameters.UNTESTED_PATH
    )
    @parameters.reporting
    @parameters.configuration
    @parameters.selection
    @parameters.strict
    @parameters.surroundings
    @parameters.gpus
    @parameters.headers
    @parameters.smoke
    def command(paths: tuple[str, ...], write_baseline: Path | None, **flags: Any) -> None:
        destinations = output.Destinations(flags, paths)
        if name == "smoke":
            if flags["smoke"] is False:
                raise UsageError("`smoke --no-smoke` would check nothing")
            flags["smoke"] = True
        options = parameters.to_options(family=None if name == "check" else name, **flags)
        if write_baseline:
            output.require_safe_to_write(write_baseline, paths)
            options = dataclasses.replace(options, baseline=None)
        from builddoctor.engine import run

        with output.progress() as progress:
            report = run.run(paths, options, progress)
        if write_baseline:
            report = _accept_all(report, write_baseline)
        destinations.finish(report)

    return command


def _accept_all(report: Report, path: Path) -> Report:
    from builddoctor.engine.baseline import Baseline

    accepted = [finding for finding in report.findings if finding.rule != "stale-ignore"]
    files.write_text(path, Baseline.of(accepted).to_json())
    output.say(f"Wrote {count(len(accepted), 'finding')} to {path}", err=True)
    return dataclasses.replace(
        report,
        findings=tuple(finding for finding in report.findings if finding.rule == "stale-ignore"),
        suppressed=(*report.suppressed, *(Suppressed(f, "in the baseline") for f in accepted)),
    )

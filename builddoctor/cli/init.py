"""`init`: a configuration that is drawn from a good release."""

import dataclasses
from typing import Any

import click

from builddoctor.cli import output, parameters
from builddoctor.model.english import count
from builddoctor.model.errors import CannotCheckError, UsageError
from builddoctor.model.options import Expectations


@click.command("init")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...", type=parameters.UNTESTED_PATH)
@click.option("--smoke/--no-smoke", default=None, help="With --no-smoke, no op is listed.")
@parameters.configuration
@parameters.surroundings
def command(paths: tuple[str, ...], **flags: Any) -> None:
    """Print a [tool.builddoctor] table that holds later releases to these wheels.

    It lists their tags, GPUs, files and ops. Add it to pyproject.toml.
    """
    options = parameters.to_options(**flags)
    options = dataclasses.replace(options, expect=Expectations(), select=(), gpu_archs=())
    from builddoctor.engine import drafting, run

    with output.progress() as progress:
        verdict = run.examine(paths, options, progress)
    report = verdict.report()
    usable = {wheel.artifact.label for wheel in verdict.wheels}
    if bad := [x.path for x in report.artifacts if x.kind == "wheel" and x.path not in usable]:
        raise CannotCheckError(f"{bad[0]} is damaged; `builddoctor check` says how")
    if not usable:
        raise UsageError("init takes wheels, and none was given")
    for line in drafting.draft(verdict.wheels, report):
        output.say(line)
    if errors := sum(finding.severity == "error" for finding in report.findings):
        output.say(f"`builddoctor check` finds {count(errors, 'error')} in these wheels", err=True)
    if not report.smoke:
        output.say("No wheel was run here, so no ops are listed", err=True)

"""`diff`: what a release changes for its users."""

from typing import Any

import click

from builddoctor.cli import output, parameters


@click.command("diff")
@click.argument("old")
@click.argument("new")
@parameters.reporting
@parameters.configuration
@parameters.surroundings
@click.option("--ignore", multiple=True, metavar="RULE", help="Do not report this kind of change.")
def command(old: str, new: str, **flags: Any) -> None:
    """Show what NEW changes for the users of OLD: two wheels, directories or binaries.

    The exit status is 1 if a change breaks someone.
    """
    destinations = output.Destinations(flags, (old, new))
    options = parameters.to_options(**flags)
    from builddoctor.engine import run

    with output.progress() as progress:
        report = run.compare(old, new, options, progress)
    destinations.finish(report)

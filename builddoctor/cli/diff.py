"""`diff`: what a release changes for its users."""

from typing import Any

import click

from builddoctor.cli import output, parameters
from builddoctor.model.errors import UsageError


@click.command("diff")
@click.argument("old", nargs=-1, metavar="[OLD]", type=parameters.UNTESTED_PATH)
@click.argument("new", type=parameters.UNTESTED_PATH)
@parameters.reporting
@parameters.configuration
@parameters.surroundings
@click.option("--ignore", multiple=True, metavar="RULE", help="Do not report this kind of change.")
def command(old: tuple[str, ...], new: str, **flags: Any) -> None:
    """Show what NEW changes for the users of OLD: two wheels, binaries or directories of them.

    Without OLD, the last published release is downloaded. The exit status is 1 if a change breaks
    someone.
    """
    paths = (*old, new)
    if len(paths) > 2:
        raise UsageError(f"diff takes OLD and NEW, not {len(paths)} paths; name their directories")
    destinations = output.Destinations(flags, paths)
    options = parameters.to_options(**flags)
    from builddoctor.engine import comparison

    with output.progress() as progress:
        report = comparison.compare(old[0] if old else None, new, options, progress)
    destinations.finish(report)

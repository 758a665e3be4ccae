"""`fix`: cure what is mechanical."""

from pathlib import Path
from typing import Any

import click

from builddoctor.cli import output, parameters

DIRECTORY = click.Path(file_okay=False, path_type=Path)
WHERE = "Where the cured copies go. The default is wheelhouse."


@click.command("fix")
@click.argument("wheels", nargs=-1, required=True, metavar="WHEEL...")
@click.option("-w", "--wheel-dir", type=DIRECTORY, default="wheelhouse", metavar="DIR", help=WHERE)
@click.option("--vendor", is_flag=True, help="Bundle external libraries: auditwheel or delocate.")
@click.option("--clear-execstack", is_flag=True, help="Mark stacks as not executable.")
@click.option("--dry-run", is_flag=True, help="Show the plan, and write nothing.")
@parameters.reporting
@parameters.configuration
@parameters.surroundings
@click.option("--ignore", multiple=True, metavar="RULE", help="Leave this rule's faults alone.")
def command(
    wheels: tuple[str, ...],
    wheel_dir: Path,
    vendor: bool,
    clear_execstack: bool,
    dry_run: bool,
    **flags: Any,
) -> None:
    """Write a copy of each wheel with its mechanical faults cured, and check the copy.

    It adds missing relative search paths, drops unsafe ones that nothing relies on, renews ad hoc
    signatures and rewrites RECORD. The report, and the exit status, are of what remains.
    """
    destinations = output.Destinations(flags, wheels)
    options = parameters.to_options(**flags)
    from builddoctor.artifacts.inputs import expand
    from builddoctor.engine.merge import merge
    from builddoctor.repair.fixing import Fixer

    def say(line: str) -> None:
        output.say(line, err=destinations.stdout != ["text"])

    repairs = []
    for wheel in expand(wheels):
        with output.progress() as progress:
            fixer = Fixer(options, vendor, clear_execstack, dry_run, progress)
            repairs.append(repair := fixer.fix(Path(wheel), wheel_dir))
        say(f"Plan for {wheel}:" if dry_run else f"Fixing {wheel}:")
        for step in repair.steps or ["nothing to change"] * (not repair.refused):
            say(f"  {step}")
        for path, reason in repair.refused.items():
            say(f"  cannot change {path}: {reason}")
        if repair.output or not dry_run:
            say(f"  wrote {repair.output or 'nothing'}")
    if dry_run and destinations.stdout == ["text"] and not any(r.refused for r in repairs):
        return
    say("")
    destinations.finish(merge([repair.report for repair in repairs]))

"""`fix`: cure what is mechanical."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from builddoctor.cli import output, parameters

if TYPE_CHECKING:
    from builddoctor.repair.fixing import Repair

DIRECTORY = click.Path(file_okay=False, path_type=Path)
WHERE = "Where the cured copies go. The default is wheelhouse."


@click.command("fix")
@click.argument(
    "wheels", nargs=-1, required=True, metavar="WHEEL...", type=parameters.UNTESTED_PATH
)
@click.option("-w", "--wheel-dir", type=DIRECTORY, default="wheelhouse", metavar="DIR", help=WHERE)
@click.option("--vendor", is_flag=True, help="Bundle external libraries: auditwheel or delocate.")
@click.option("--clear-execstack", is_flag=True, help="Mark stacks as not executable.")
@click.option("--dry-run", is_flag=True, help="Show the plan and the input's report.")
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
    with output.progress() as progress:
        fixer = Fixer(options, vendor, clear_execstack, dry_run, progress)
        for wheel, repair in fixer.fix_all([Path(item) for item in expand(wheels)], wheel_dir):
            repairs.append(repair)
            _tell(say, wheel, repair, dry_run)
    say("")
    destinations.finish(merge([repair.report for repair in repairs]))


def _tell(say: Callable[[str], None], wheel: Path, repair: "Repair", dry_run: bool) -> None:
    say(f"Plan for {wheel}:" if dry_run else f"Fixing {wheel}:")
    for step in repair.steps or ["nothing to change"] * (not repair.refused):
        say(f"  {step}")
    for path, reason in repair.refused.items():
        say(f"  cannot change {path}: {reason}")
    if repair.output or not dry_run:
        say(f"  wrote {repair.output or 'nothing'}")

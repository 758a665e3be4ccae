"""`merge`: one verdict from many machines."""

from typing import Any

import click

from builddoctor.cli import output, parameters


@click.command("merge")
@click.argument(
    "reports", nargs=-1, required=True, metavar="REPORT...", type=parameters.UNTESTED_PATH
)
@parameters.reporting
@parameters.configuration
@parameters.devices
@parameters.strict
def command(reports: tuple[str, ...], **flags: Any) -> None:
    """Make one verdict from the JSON reports of many machines.

    The exit status is 3 unless each wheel, by its SHA-256, has passed the smoke tests on every
    target device that applies to it: those given with --device, or else in the configuration.
    """
    from builddoctor.artifacts.inputs import expand
    from builddoctor.engine.merge import merge
    from builddoctor.reports.json_report import read_report

    paths = expand(reports)
    destinations = output.Destinations(flags, paths)
    options = parameters.to_options(**flags)
    is_chosen = flags["fail_on"] or options.fail_on != "error"
    merged = merge(
        [read_report(path) for path in paths],
        options.devices or options.target_devices,
        options.fail_on if is_chosen else None,
        options,
    )
    destinations.finish(merged)

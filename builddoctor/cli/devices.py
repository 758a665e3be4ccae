"""`devices`: the accelerators that an interpreter's torch can see."""

import dataclasses
import json

import click

from builddoctor.cli.output import say
from builddoctor.model.limits import GIB
from builddoctor.smoke.devices import inventory_of
from builddoctor.smoke.worker.messages import Device

HEADING = "device|name|architecture|memory|process limit|type|torch built for it"
UNKNOWN = "-"


@click.command("devices")
@click.option("--python", metavar="EXE", help="The interpreter to ask; by default the active one.")
@click.option("--format", "format_name", type=click.Choice(["text", "json"]), default="text")
def command(python: str | None, format_name: str) -> None:
    """List the devices that torch can see, under the names that --device takes."""
    executable, inventory = inventory_of(python)
    if format_name == "json":
        found = [dataclasses.asdict(device) for device in inventory.devices]
        facts = {"python": executable, "torch": inventory.version, "devices": found}
        click.echo(json.dumps(facts | {"absent": inventory.absent}, indent=2))
        return
    say(f"torch {inventory.version} in {executable}")
    say("")
    rows = [HEADING.split("|"), *map(_row, inventory.devices)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  ".join(map(str.ljust, row, widths)).rstrip())
    for kind, reason in inventory.absent.items():
        say("")
        say(f"{kind}: {reason}")


def _row(device: Device) -> tuple[str, ...]:
    return (
        device.name,
        device.hardware or UNKNOWN,
        device.architecture or UNKNOWN,
        *(f"{size / GIB:.1f} GiB" if size else UNKNOWN for size in (device.memory, device.limit)),
        {True: "integrated", False: "discrete", None: UNKNOWN}[device.integrated],
        {True: "yes", False: "no", None: UNKNOWN}[device.built_for],
    )

"""`schema`: the JSON report's JSON Schema."""

import click

from builddoctor.reports.json_report import schema


@click.command("schema")
def command() -> None:
    """Print the JSON Schema of the JSON report."""
    click.echo(schema(), nl=False)

"""`explain`: one rule in full."""

import click

from builddoctor.cli import parameters
from builddoctor.cli.rules import commands_of
from builddoctor.rules.catalogue import rule_named


@click.command("explain")
@click.argument("name", metavar="RULE", shell_complete=parameters.rule_names)
def command(name: str) -> None:
    """Show a rule's reason, example and cure."""
    rule = rule_named(name)
    opt_in = f", with --enable {rule.name}" if rule.opt_in else ""
    paragraphs = (
        f"{rule.name} ({rule.severity}): {rule.summary}",
        rule.explanation,
        f"Example: {rule.example}",
        f"Cure: {rule.cure}.",
        f"Run by: {commands_of(rule)}{opt_in}.",
    )
    click.echo("\n\n".join(click.wrap_text(paragraph, 88) for paragraph in paragraphs))

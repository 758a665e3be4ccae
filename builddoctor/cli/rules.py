"""`rules`: the catalogue."""

import json

import click

from builddoctor.rules.catalogue import Rule, all_rules


@click.command("rules")
@click.option(
    "--format", "format_name", type=click.Choice(["text", "json", "markdown"]), default="text"
)
def command(format_name: str) -> None:
    """List the rules. `builddoctor explain RULE` says more of one."""
    rules = list(all_rules().values())
    if format_name == "json":
        click.echo(json.dumps([vars(rule) for rule in rules], indent=2))
    elif format_name == "markdown":
        click.echo(manual_page(rules), nl=False)
    else:
        width = max(len(rule.name) for rule in rules)
        for rule in rules:
            note = " (opt-in)" if rule.opt_in else ""
            click.echo(f"{rule.name:{width}}  {rule.severity:7}  {rule.summary}{note}")


def commands_of(rule: Rule) -> str:
    if "diff" in rule.families:
        return "diff"
    return "every command" if rule.always_runs else ", ".join(("check", *rule.families))


def manual_page(rules: list[Rule]) -> str:
    lines = [
        "# Rules",
        "",
        "<!-- Made by `builddoctor rules --format markdown`. Edit the declarations instead. -->",
        "",
        "An **error** is a fact: the artifact will not install, load or compute correctly",
        "somewhere that its tags or its configured targets promise. A **warning** is a hazard or",
        "an inference. A **note** is harmless. The severity below is the usual one. An opt-in rule",
        "runs with `--enable RULE`.",
        "",
        "| Rule | Severity | Finds |",
        "|---|---|---|",
    ]
    for rule in rules:
        level = f"{rule.severity}, opt-in" if rule.opt_in else rule.severity
        lines.append(f"| [{rule.name}](#{rule.name}) | {level} | {_escaped(rule.summary)} |")
    for rule in rules:
        lines += ["", f"## {rule.name}", "", _escaped(rule.explanation), ""]
        lines += [f"- **Example:** {_escaped(rule.example)}", f"- **Cure:** {_escaped(rule.cure)}."]
        lines.append(f"- **Run by:** {commands_of(rule)}.")
    return "\n".join(lines) + "\n"


def _escaped(text: str) -> str:
    """Keep `<long>` and `$ORIGIN` from being read as HTML or mathematics, outside code spans."""
    parts = text.replace("\n", " ").split("`")
    special = str.maketrans({character: f"\\{character}" for character in "<$*|"})
    parts[::2] = [part.translate(special) for part in parts[::2]]
    return "`".join(parts)

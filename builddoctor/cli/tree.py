"""`tree`: who loads what."""

import dataclasses
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

import click

from builddoctor.analysis.loading.simulation import Simulation
from builddoctor.artifacts.inputs import expand
from builddoctor.cli import output, parameters
from builddoctor.engine.session import Session
from builddoctor.engine.verdict import Verdict
from builddoctor.loaders.loader import Edge, Image
from builddoctor.model.findings import ExitStatus, Severity

DAMAGE = ("wheel-unreadable", "binary-corrupt")
ALWAYS_THERE = ("system", "interpreter")
BROKEN = ("missing", "unreachable", "mismatched", "corrupt")


@click.command("tree")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...", type=parameters.UNTESTED_PATH)
@click.option("--only", multiple=True, metavar="GLOB", help="Show only these entry points.")
@click.option("--broken", is_flag=True, help="Show only the entry points with a broken link.")
@click.option("-v", "--verbose", is_flag=True, help="Give system libraries a line each.")
@parameters.configuration
@parameters.surroundings
def command(
    paths: tuple[str, ...], only: tuple[str, ...], broken: bool, verbose: bool, **flags: Any
) -> None:
    """Show who loads what, and where each library was found or sought.

    It shows and does not judge: the exit status is 0 unless an input cannot be read.
    """
    options = parameters.to_options(**flags)
    options = dataclasses.replace(
        options, select=DAMAGE, enable=(), strict=False, fail_on=Severity.ERROR
    )
    labels, verdict = expand(paths), Verdict(options)
    with Session(options) as session:
        for subject in session.subjects(labels):
            verdict.judge(subject)
            _show(subject.loading, only, broken, verbose)
        verdict.add(*session.companions.unused())
    if (report := verdict.report()).exit_status is not ExitStatus.PASSED:
        output.Destinations({"verbose": verbose}).finish(report)


def _show(loaded: Simulation, only: tuple[str, ...], broken: bool, verbose: bool) -> None:
    output.say(loaded.artifact.label + ("" if loaded.entries else ": nothing to load"))
    for entry in loaded.entries:
        names = entry.member.name, entry.member.basename
        if only and not any(fnmatchcase(name, glob) for glob in only for name in names):
            continue
        if broken and not any(edge.status in BROKEN for edge in loaded.own_edges(entry)):
            continue
        click.echo()
        output.say(f"{entry.member.name}  ({entry.role}, {entry.loader.system.arch})")
        for line in _lines(entry.loader.root, verbose):
            output.say(line)


def _lines(root: Image, verbose: bool) -> Iterator[str]:
    """Each library's own needs are listed once, under the file that loaded it."""
    seen = {root}
    pending: list[tuple[int, Edge | Image]] = [(1, root)]
    while pending:
        depth, item = pending.pop()
        indent = "    " * depth
        if isinstance(item, Image):
            if item.binary.search_path:
                yield f"{indent}[{item.binary.search_path_tag} {':'.join(item.binary.search_path)}]"
            folded = [e.need.name for e in item.edges if e.status in ALWAYS_THERE and not verbose]
            if folded:
                yield f"{indent}system: {', '.join(folded)}"
            pending += [(depth, e) for e in reversed(item.edges) if e.need.name not in folded]
            continue
        yield f"{indent}{item.need.name} -> {_outcome(item)}"
        if item.target and item.target not in seen and not item.reused:
            seen.add(item.target)
            pending.append((depth + 1, item.target))


def _outcome(edge: Edge) -> str:
    where = edge.file.member.name if edge.file else ""
    optional = ", optional" if edge.need.optional else ""
    if edge.status in BROKEN:
        sought = f"sought in {', '.join(edge.searched)}" if edge.searched else "no search path"
        return f"{edge.status.upper()}{optional}: {f'is {where}; ' if where else ''}{sought}"
    if edge.status == "unchecked":
        return f"not checked: expected from {edge.note}"
    note = "already loaded" if edge.reused else edge.note
    return f"{where or edge.status}{f' ({note})' if note else ''}{optional}"

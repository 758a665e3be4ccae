"""Export macros that lack one of their two meanings on Windows."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from builddoctor.cxx import filenames
from builddoctor.findings import Finding, Location, Severity
from builddoctor.rules.catalogue import Rule, checks
from builddoctor.rules.headers.tree import SourceTree
from builddoctor.rules.subject import Subject

if TYPE_CHECKING:
    from builddoctor.cxx.declarations import Declared
    from builddoctor.cxx.export_macros import ExportMacro

EXPORT_MACRO_ONE_SIDED = Rule(
    name="export-macro-one-sided",
    families=("headers", "exports"),
    severity=Severity.WARNING,
    summary="An export macro exports but never imports, or the reverse",
    explanation=(
        "On Windows a library's declarations must be dllexport while it is built and dllimport "
        "for its users. Without the import, users cannot link to its variables; without the "
        "export, the library cannot define them. Macros are found by what they expand to, and "
        "count when a header puts them on something that is defined elsewhere. It is a note when "
        'only functions are marked, and they are `extern "C"` or users see an empty macro.'
    ),
    example="`#define PKG_API __declspec(dllexport)`, with no branch for the library's users.",
    cure="Define it as dllexport when the library's build flag is set, and as dllimport otherwise",
)
MOST_FILES_SEARCHED = 200
MOST_USES_READ = 20


@checks(EXPORT_MACRO_ONE_SIDED)
def check_sides(subject: Subject) -> Iterator[Finding]:
    tree = subject.shared(SourceTree)
    if not tree.surveys:
        return
    reported: set[str] = set()
    for macro in tree.export_macros.values():
        sides = macro.meanings - {"visible"}
        if macro.is_helper or sides not in ({"export"}, {"import"}):
            continue
        if sides == {"import"} and macro.can_be_overridden:
            continue
        # A macro comes after those that it is made from, and shares their fault.
        if not reported.isdisjoint(macro.words):
            reported.add(macro.name)
        elif uses := list(_uses(tree, macro)):
            reported.add(macro.name)
            yield _finding(subject, macro, "export" in sides, uses)


def _uses(tree: SourceTree, macro: ExportMacro) -> Iterator[tuple[Declared, Location]]:
    from builddoctor.cxx.conditions import Reach
    from builddoctor.cxx.declarations import declared_in
    from builddoctor.cxx.expressions import Environment
    from builddoctor.platforms.targets import WINDOWS

    near = tree.includers.nearest_first(place.path for place in macro.locations)
    headers = itertools.islice(filter(filenames.is_header, near), MOST_FILES_SEARCHED)
    users = (path for path in headers if macro.name.encode() in tree.data(path))
    for path in itertools.islice(users, MOST_USES_READ):
        source = tree.source(path)
        if macro.name not in source.code:
            continue
        reach = Reach(source, Environment(dict(WINDOWS.macros), closed=True))
        for declared in declared_in(source, {macro.name}):
            is_marked = declared.macro and declared.needs_symbol and not declared.is_system_call
            if is_marked and reach.at(declared.offset):
                yield declared, source.location(path, declared.offset)


def _finding(
    subject: Subject, macro: ExportMacro, exports: bool, uses: list[tuple[Declared, Location]]
) -> Finding:
    variables = [use for use in uses if use[0].kind == "variable"]
    declared, place = (variables or uses)[0]
    name = "::".join(declared.name)
    severity = Severity.WARNING
    if not exports:
        effect = f"imports but never exports: a Windows library built with it cannot export {name}"
    elif variables:
        effect = f"exports but never imports: its users on Windows cannot link to {name}"
    elif all(each.c_linkage for each, _ in uses) or not macro.exports_by_default:
        severity = Severity.NOTE
        effect = f"exports but never imports, which works for functions like {name}, not variables"
    else:
        effect = f"exports but never imports: its users on Windows declare {name} as their export"
    return EXPORT_MACRO_ONE_SIDED.finding(
        subject,
        f"{macro.name} {effect}",
        [*macro.locations, place],
        key=macro.name,
        severity=severity,
        details={"macro": macro.name, "only": "export" if exports else "import"},
    )

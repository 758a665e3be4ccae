"""Export macros that lack one of their two meanings on Windows."""

from __future__ import annotations

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator

from builddoctor.analysis.headers.tree import SourceTree
from builddoctor.cxx import filenames
from builddoctor.cxx.exports.macros import ExportMacro
from builddoctor.cxx.syntax.conditions import Reach
from builddoctor.cxx.syntax.declarations import Declared, declared_in
from builddoctor.cxx.syntax.expressions import MacroEnvironment
from builddoctor.model.location import Location
from builddoctor.platforms.targets import WINDOWS
from builddoctor.rules import Finding, Rule, Severity, Subject, checks

EXPORT_MACRO_ONE_SIDED = Rule(
    name="export-macro-one-sided",
    families=("headers", "exports"),
    severity=Severity.WARNING,
    summary="An export macro exports but never imports, or the reverse",
    explanation=(
        "On Windows a library's declarations must be dllexport while it is built and dllimport "
        "for its users. Without the import, users cannot link to its variables; without the "
        "export, the library cannot define them. Macros are found by what they expand to, and "
        "count when a header puts them on something that is defined elsewhere. One that "
        "only imports is right for what no binary in the wheel exports. It is a note when "
        'only functions are marked, and they are `extern "C"` or users see an empty macro.'
    ),
    example="`#define PKG_API __declspec(dllexport)`, with no branch for the library's users.",
    cure="Define it as dllexport when the library's build flag is set, and as dllimport otherwise",
)
FEW_NAMES = 32
# For a `check` that only skims the headers, and says so.
NEAREST_FILES = 200
Use = tuple[Declared, Location]


@checks(EXPORT_MACRO_ONE_SIDED)
def check_sides(subject: Subject) -> Iterator[Finding]:
    tree = subject.tree
    if not any(tree.headers()):
        return
    macros = {name: macro for name, macro in tree.export_macros.items() if _has_one_side(macro)}
    marked_in = functools.cache(functools.partial(_marked_in, tree, frozenset(macros)))
    reported: set[str] = set()
    for name, macro in macros.items():
        # A macro comes after those that it is made from, and shares their fault.
        if not reported.isdisjoint(macro.words):
            reported.add(name)
            continue
        uses: list[Use] = []
        for path in _possible_users(subject, macro):
            uses += marked_in(path).get(name, ())
            if any(each.kind == "variable" for each, _ in uses):
                break  # nothing is worse
        if uses and ("export" in macro.meanings or not _is_for_another_library(subject, uses)):
            reported.add(name)
            yield _finding(subject, macro, "export" in macro.meanings, uses)


def _is_for_another_library(subject: Subject, uses: list[Use]) -> bool:
    """Whether the artifact is built, and none of its binaries exports what is declared."""
    binaries = [binary for _, binary in subject.loading.binaries]
    exported = "\n".join(name for binary in binaries for name in binary.exports.all)
    return bool(binaries) and not any(each.name[-1] in exported for each, _ in uses)


def _possible_users(subject: Subject, macro: ExportMacro) -> Iterator[str]:
    survey, tree = subject.survey, subject.tree
    skims = {} if survey.only_streams else survey.skims
    above = tree.includers.nearest_first(place.path for place in macro.locations)
    for path in itertools.islice(above, None if subject.reads_headers_fully else NEAREST_FILES):
        is_possible = path not in skims or any(x == macro.name for _, x in skims[path].marked)
        if is_possible and not tree.sources[path].is_generated and filenames.is_header(path):
            yield path


def _has_one_side(macro: ExportMacro) -> bool:
    sides = macro.meanings - {"visible"}
    is_one = sides == {"export"} or (sides == {"import"} and not macro.can_be_overridden)
    return is_one and not macro.is_helper


def _marked_in(tree: SourceTree, macros: frozenset[str], path: str) -> dict[str, list[Use]]:
    """What a user on Windows sees declared with each macro, and must find in a library."""
    text = tree.text(path)
    if not _mentions(text, macros):
        return {}
    source = tree.source(path)
    if not _mentions(source.code, macros):
        return {}
    reach = Reach(source, MacroEnvironment(dict(WINDOWS.macros), closed=True))
    uses = defaultdict(list)
    for each in declared_in(source, macros):
        if each.macro and each.needs_symbol and not each.is_system_call and reach.at(each.offset):
            uses[each.macro].append((each, source.location(path, each.offset)))
    return uses


def _mentions(text: str, names: frozenset[str]) -> bool:
    """Whether any name occurs. Searching for each beats splitting, until they are many."""
    if len(names) <= FEW_NAMES:
        return any(name in text for name in names)
    return not names.isdisjoint(re.findall(r"\w+", text))


def _finding(subject: Subject, macro: ExportMacro, exports: bool, uses: list[Use]) -> Finding:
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

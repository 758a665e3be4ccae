"""Export macros that are present and wrong: of another library, on a definition, or too late."""

from collections.abc import Iterator
from typing import NamedTuple

from builddoctor.analysis.build.targets import BuildTarget
from builddoctor.analysis.exports.entities import Entity, Placed
from builddoctor.analysis.exports.libraries import Exporters
from builddoctor.analysis.exports.survey import Survey
from builddoctor.cxx import filenames
from builddoctor.cxx.exports.macros import EXPORT, IMPORT, Arm, empty_definition
from builddoctor.cxx.syntax.conditions import Reach
from builddoctor.cxx.syntax.expressions import MacroEnvironment
from builddoctor.platforms.targets import TARGETS, WINDOWS

# A second macro on a definition may stand for `inline`.
NOT_IMPORTED = frozenset({"deleted", "static", "decorated"})


class Misplaced(NamedTuple):
    """An entity of `library` that has the macro of `owner`, and the macros that may be right."""

    entity: Entity
    macro: str
    owner: str
    library: str
    right: list[str]


def misplaced(survey: Survey, libraries: Exporters) -> Iterator[Misplaced]:
    for entity in () if survey.only_streams else survey.entities:
        macro = survey.macros.get(entity.macro or "")
        if not (macro and macro.switches and entity.needs_symbol):
            continue
        if targets := libraries.targets_of(entity):
            yield from _in_targets(survey, libraries, entity, targets)
        elif macro.name in survey.owners and _is_a_librarys_own(survey, macro.name):
            yield from _in_tables(survey, entity, macro.name)


def _is_a_librarys_own(survey: Survey, macro: str) -> bool:
    """A library's second macro, with a flag of its own, may be one that others are built with."""
    principal = survey.macros.get(survey.principal_macros[min(survey.owners[macro])])
    return not principal or not set(principal.switches).isdisjoint(survey.macros[macro].switches)


def _in_targets(
    survey: Survey, libraries: Exporters, entity: Entity, targets: list[BuildTarget]
) -> Iterator[Misplaced]:
    name = entity.macro or ""
    switches = set(survey.macros[name].switches)
    if any(switches & survey.entities.interfaces[unit].defines for unit in entity.units):
        return
    owners = [each for each, macros in libraries.switched.items() if name in macros]
    for target in targets if owners else ():
        right = libraries.switched.get(target, [])
        # A source that several targets compile is at fault only in one with a macro of its own.
        is_alone = len(targets) == 1 and not target.kinds.isdisjoint(("SHARED", "MODULE"))
        if target not in owners and (is_alone or (right and target.may_be_shared)):
            yield Misplaced(entity, name, owners[0].name, target.name, right)


def _in_tables(survey: Survey, entity: Entity, macro: str) -> Iterator[Misplaced]:
    if not survey.tables.holding(entity.name[-1].lstrip("~")) - survey.owners[macro]:
        return
    # Overloads may be spread over libraries, each with its own macro.
    if len({each.macro for each in survey.entities.by_name[entity.name]}) > 1:
        return
    symbols = survey.tables.symbols_of(entity.first._replace(name=entity.name))
    name = "::".join(entity.name)
    exporters = {x for symbol, each in symbols.items() if name in symbol for x in each}
    if exporters and exporters.isdisjoint(survey.owners[macro]):
        library = min(exporters)
        right = sorted(
            x for x, own in survey.owners.items() if library in own and x in survey.macros
        )
        right = [name for name in right if not survey.macros[name].is_helper]
        # One with no macro of its own, or with one that has the same flag, may be built with it.
        flags = {flag for name in right for flag in survey.macros[name].switches}
        if right and flags.isdisjoint(survey.macros[macro].switches):
            principal = survey.principal_macros[library]
            right = [principal] if principal in right else right
            yield Misplaced(entity, macro, min(survey.owners[macro]), library, right)


def undefined(survey: Survey) -> Iterator[Entity]:
    """The marked functions and variables that every build should export, and no library does."""
    holding = survey.tables.holding
    for entity in survey.entities:
        first, name = entity.first, entity.name[-1]
        if not (entity.macro in survey.owners and entity.macro in survey.macros):
            continue
        is_optional = first.offset in survey.entities.interfaces[entity.path].branches
        if is_optional or first.is_member or not entity.needs_symbol or not name.isidentifier():
            continue
        if not holding(name) and any(holding(x) for x, _ in survey.skims[entity.path].marked):
            yield entity


def imported_definitions(survey: Survey, libraries: Exporters) -> Iterator[Placed]:
    """The definitions in headers that are dllimport for a user on Windows."""
    for entity in survey.entities:
        for each in entity.places:
            declared = each.declared
            macro = survey.macros.get(declared.macro or "") if declared.has_own_macro else None
            if not (
                macro and IMPORT in macro.meanings and each.in_header and declared.is_definition
            ):
                continue
            is_inline = (
                declared.is_member or entity.has("inline") or "friend" in declared.specifiers
            )
            is_exempt = declared.kind == "class" or not NOT_IMPORTED.isdisjoint(declared.specifiers)
            is_seen = each.path in libraries.public and not filenames.is_fragment(each.path)
            if is_seen and not (is_inline or is_exempt) and _is_for_windows(survey, each):
                yield each


def _is_for_windows(survey: Survey, placed: Placed) -> bool:
    source = survey.tree.source(placed.path)
    reach = Reach(source, MacroEnvironment(dict(WINDOWS.macros), closed=True))
    return WINDOWS.may_compile(placed.path) and bool(reach.at(placed.declared.offset))


def redeclarations(survey: Survey) -> Iterator[tuple[Placed, Placed]]:
    """Each declaration that a compiler meets first, with a later one that marks it differently."""
    for entity in survey.entities:
        places = [x for x in entity.places if x.declared.parameters == entity.first.parameters]
        if entity.first.kind == "class" or entity.has("generic") or entity.first.is_settled:
            continue
        for later in places:
            macro = survey.macros.get(later.declared.macro or "")
            if not (macro and later.declared.has_own_macro and macro.meanings & {EXPORT, IMPORT}):
                continue
            others = [x for x in places if x is not later and _differ(survey, x, later)]
            earlier = [x for x in others if _precedes(survey, x, later)]
            agreeing = [x for x in places if x not in others]
            first = [x for x in earlier if not any(_precedes(survey, y, x) for y in agreeing)]
            if first and _is_for_windows(survey, first[0]) and _is_for_windows(survey, later):
                yield first[0], later
                break


def _differ(survey: Survey, one: Placed, marked: Placed) -> bool:
    if not one.declared.macro:
        return not one.declared.is_settled
    macros = [survey.macros.get(each.declared.macro or "") for each in (one, marked)]
    switches = [set(each.switches) if each else set() for each in macros]
    return all(switches) and switches[0].isdisjoint(switches[1])


def _precedes(survey: Survey, one: Placed, other: Placed) -> bool:
    if one.path != other.path:
        below = (found for _, _, found in survey.tree.graph.closure(other.path))
        return one.in_header and one.path in below
    branches = survey.entities.interfaces[one.path].branches
    is_together = len({branches.get(each.declared.offset) for each in (one, other)} - {None}) < 2
    return one.declared.offset < other.declared.offset and is_together


def empty_macros(survey: Survey, libraries: Exporters) -> Iterator[tuple[str, Arm, BuildTarget]]:
    """The macros that are empty on Linux, in a shared library that hides what is not marked."""
    linux = TARGETS["x86_64-linux"].macros
    for target, name in libraries.macros.items():
        if not (target.may_be_shared and target.hides_symbols) or name in target.definitions:
            continue
        if name in survey.macros and (arm := empty_definition(name, survey.macros, linux)):
            yield name, arm, target

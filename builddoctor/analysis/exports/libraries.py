"""Which shared library defines an entity, and whether it keeps the entity from its users."""

from collections import Counter, defaultdict
from functools import cached_property
from posixpath import basename, dirname
from typing import NamedTuple

from builddoctor.analysis.build.targets import BuildTarget
from builddoctor.analysis.exports.entities import Entity
from builddoctor.analysis.exports.survey import Survey
from builddoctor.analysis.exports.tables import parameter_count
from builddoctor.cxx import filenames
from builddoctor.cxx.exports.macros import VISIBLE
from builddoctor.cxx.syntax import lexer


class Hider(NamedTuple):
    """A library that does not export an entity, and the macro that would make it."""

    library: str | None
    macro: str | None
    # Whether its export table shows that, and not just its sources.
    is_proven: bool


class Exporters:
    """The libraries of a survey: a build's targets, or a wheel's binaries."""

    def __init__(self, survey: Survey) -> None:
        self._survey, self._entities = survey, survey.entities
        self.holders = survey.build.by_source()
        # A unity build compiles sources by including them.
        for unit, targets in list(self.holders.items()):
            for include in survey.tree.graph.includes_of(unit) if unit in survey.skims else ():
                found = survey.tree.graph.resolve(unit, include)
                if found and not filenames.is_header(found):
                    self.holders[found] = [*self.holders.get(found, ()), *targets]
        self._has_units = not all(map(filenames.is_header, survey.skims))

    def targets_of(self, entity: Entity) -> list[BuildTarget]:
        return list(dict.fromkeys(x for unit in entity.units for x in self.holders.get(unit, ())))

    @cached_property
    def macros(self) -> dict[BuildTarget, str]:
        """For each target, the macro on most of what it defines."""
        votes: defaultdict[BuildTarget, Counter[str]] = defaultdict(Counter)
        for entity in self._entities:
            for target in self.targets_of(entity) if entity.macro else ():
                votes[target][entity.macro or ""] += 1
        return {target: counts.most_common(1)[0][0] for target, counts in votes.items()}

    @cached_property
    def _c_libraries(self) -> set[BuildTarget]:
        """Those that export only a C interface: their C++ is for those who link statically."""
        in_c, in_cxx = set[BuildTarget](), set[BuildTarget]()
        for entity in (each for each in self._entities if each.macro):
            targets = [x for x in self.targets_of(entity) if self.macros[x] == entity.macro]
            in_c.update(targets if entity.first.c_linkage else ())
            in_cxx.update(targets if len(entity.name) > 1 else ())
        return in_c - in_cxx

    @cached_property
    def switched(self) -> dict[BuildTarget, list[str]]:
        """For each target, the macros that its definitions make export."""
        macros = self._survey.macros
        found = {}
        for target in self._survey.build.targets.values():
            defined = {x for part in self._survey.build.parts_of(target) for x in part.definitions}
            found[target] = [name for name, each in macros.items() if defined & set(each.switches)]
        return found

    def hider(self, entity: Entity) -> Hider | None:
        """None if users can link to it, or if that cannot be told."""
        if entity.is_marked or not entity.needs_symbol:
            return None
        if self._is_foreign(entity) or self._is_exported(entity):
            return None
        return self.of_instance(entity, entity.units)

    def of_instance(self, entity: Entity, units: list[str]) -> Hider | None:
        """The library that would hide an unmarked entity that these units define."""
        survey = self._survey
        macro = survey.macro_near(entity.path)
        if not survey.is_source:
            if not (macro and survey.is_shipped(entity.path) and survey.sees(entity.path, macro)):
                return None
            return Hider(basename(min(survey.owners[macro])), macro, True)
        if targets := [target for unit in units for target in self.holders.get(unit, ())]:
            hiders = (self._in_target(target, entity) for target in targets if target.may_be_shared)
            return next(filter(None, hiders), None)
        if self._has_units and not any(map(self._is_for_library, units)):
            return None
        if kin := [target for target, own in self.macros.items() if own == macro]:
            hiders = (self._in_target(target, entity) for target in kin if target.may_be_shared)
            return next(filter(None, hiders), None)
        return Hider(None, macro, False) if macro in survey.macros else None

    def _in_target(self, target: BuildTarget, entity: Entity) -> Hider | None:
        near = self._survey.macro_near(entity.path)
        name = near if near in self.switched[target] else self.macros.get(target)
        if target.exports_all_on_windows and entity.first.kind == "variable":
            return Hider(target.name, name or near, False)
        macro = self._survey.macros.get(name or "")
        if not name or not (macro or target.supplies(name)):
            return None
        if target in self._c_libraries and len(entity.name) > 1:
            return None
        is_for_windows = not macro or bool(macro.meanings - {VISIBLE})
        is_selective = is_for_windows and not (
            target.exports_all_on_windows or target.lists_exports
        )
        return Hider(target.name, name, False) if is_selective or target.hides_symbols else None

    def _is_for_library(self, unit: str) -> bool:
        is_program = "main" in self._survey.skims[unit].declared
        return not is_program and not filenames.is_auxiliary(unit)

    def _is_foreign(self, entity: Entity) -> bool:
        """Whether the project only declares it: a compiler's name, or one that it imports."""
        if entity.units:
            return False
        is_imported = len(entity.name) == 1 and self._survey.tables.is_unresolved(entity.first)
        return is_imported or entity.name[0].startswith("_")

    def _is_exported(self, entity: Entity) -> bool:
        first = entity.first._replace(name=entity.name)
        symbols = list(self._survey.tables.symbols_of(first))
        if first.kind != "function" or not symbols:
            return bool(symbols)
        symbols = [x for x in symbols if parameter_count(x) in (None, len(first.parameters))]
        rivals = self._entities.by_name[entity.name]
        if first.name[-1].startswith("operator") and not first.is_member:
            classes = {each.name[-1] for each in self.operands(entity)}
            symbols = [symbol for symbol in symbols if classes <= set(lexer.tokenize(symbol))]
            rivals = [x for x in rivals if classes <= {each.name[-1] for each in self.operands(x)}]
        # Aliases hide which overload a symbol is, so the marked ones are counted off.
        rivals = [x for x in rivals if len(x.first.parameters) == len(first.parameters)]
        return len(symbols) > sum(each.is_marked and each.needs_symbol for each in rivals)

    def operands(self, operator: Entity) -> list[Entity]:
        """The project's classes that a function takes."""
        names = operator.first.parameter_types
        found = (self._entities.class_named((x,), operator.name[:-1], operator.path) for x in names)
        return list(filter(None, found))

    @cached_property
    def public(self) -> set[str]:
        """The headers that users can include."""
        survey = self._survey
        headers = set(filter(filenames.is_header, survey.skims))
        if not survey.is_source:
            # A header beside source files is in a wheel only because they are.
            private = {dirname(x) for x in survey.tree.sources if not filenames.is_header(x)}
            return {x for x in headers if "/include/" in f"/{x}" or dirname(x) not in private}
        if not self._has_units:
            return headers
        marking = {path for path in headers if survey.skims[path].marked}
        roots = {path for path in headers if "include" in path.split("/")}
        roots |= headers & survey.build.installed
        if roots.isdisjoint(marking):
            roots |= {x for x in marking if not filenames.is_auxiliary(x)}
        graph, found = survey.tree.graph, set(roots)
        for root in roots:
            found |= {path for _, _, path in graph.closure(root, found) if path}
        return found & headers

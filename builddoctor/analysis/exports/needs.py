"""The unmarked entities that a library hides, and for each the fact that says users need it."""

import enum
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from builddoctor.analysis.build.targets import BuildTarget
from builddoctor.analysis.exports.entities import Entity, Placed
from builddoctor.analysis.exports.libraries import Exporters, Hider
from builddoctor.analysis.exports.survey import Survey
from builddoctor.cxx import filenames
from builddoctor.cxx.exports.references import Reference
from builddoctor.cxx.syntax.declarations import Name

STANDARD_EXCEPTIONS = {"exception", "invalid_argument", "out_of_range", "bad_alloc", "bad_cast"}
STANDARD_EXCEPTIONS |= {
    f"{word}_error"
    for word in ["runtime", "logic", "domain", "length", "range", "overflow", "underflow", "system"]
}


class Evidence(enum.StrEnum):
    """The facts that say users need an entity."""

    EXCEPTION = "exception"
    BASE = "base"
    INSTANTIATION = "instantiation"
    OPERATOR = "operator"
    INLINE_USE = "inline use"
    MACRO_USE = "macro use"
    OTHER_TARGET = "other target"
    OVERLOAD = "overload"
    DATA = "data"


class NeededEntity(NamedTuple):
    """A hidden entity, where its macro belongs, and `other`: who or what needs it."""

    name: Name
    place: Placed
    hider: Hider
    evidence: Evidence
    other: str = ""
    use: tuple[str, int] | None = None


class _Fact(NamedTuple):
    entity: Entity
    evidence: Evidence
    other: str = ""
    use: tuple[str, int] | None = None


class Needs:
    """Iterates over the hidden entities that users need."""

    def __init__(self, survey: Survey, libraries: Exporters) -> None:
        self._survey, self._entities, self._libraries = survey, survey.entities, libraries
        self._public = libraries.public
        self._switches = {name for macro in survey.macros.values() for name in macro.switches}
        self._meanings = [
            (path, reference, self._entities.meant_by(reference, path))
            for path, interface in self._entities.interfaces.items()
            for reference in interface.references
        ]

    def __iter__(self) -> Iterator[NeededEntity]:
        """Each entity once, with the first evidence. A class stands for its members."""
        seen: set[object] = set()
        needs = [*self._classes(), *self._instantiations(), *self._entities_needed()]
        if self._survey.only_streams:
            needs = [
                x for x in needs if (x.evidence, x.name[-1]) == (Evidence.OPERATOR, "operator<<")
            ]
        for need in needs:
            key = need.name, need.place.declared.parameters, need.place.declared.arguments
            if key not in seen and (need.name[:-1], (), "") not in seen:
                seen.add(key)
                yield need

    def _entities_needed(self) -> Iterator[NeededEntity]:
        public = [each for each in self._entities if each.path in self._public]
        facts = [*self._operators(public), *self._uses(), *self._overloads(public)]
        for entity, evidence, other, use in (*facts, *self._data(public)):
            if hider := self._libraries.hider(entity):
                yield NeededEntity(entity.name, entity.places[0], hider, evidence, other, use)

    def _operators(self, public: list[Entity]) -> Iterator[_Fact]:
        for entity in public:
            if entity.name[-1].startswith("operator") and not entity.first.is_member:
                for operand in self._libraries.operands(entity):
                    if operand.macro:
                        yield _Fact(entity, Evidence.OPERATOR, "::".join(operand.name))

    def _overloads(self, public: list[Entity]) -> Iterator[_Fact]:
        marked = {(each.name, each.path) for each in public if each.first.has_own_macro}
        for entity in public:
            is_operator = entity.name[-1].startswith("operator") and not entity.first.is_member
            if entity.first.kind != "function" or entity.has("private") or is_operator:
                continue
            if (entity.name, entity.path) in marked:
                yield _Fact(entity, Evidence.OVERLOAD)

    def _data(self, public: list[Entity]) -> Iterator[_Fact]:
        for entity in public:
            if entity.first.kind == "variable" and not entity.has("private"):
                targets = self._libraries.targets_of(entity)
                if any(target.exports_all_on_windows for target in targets):
                    yield _Fact(entity, Evidence.DATA)

    def _uses(self) -> Iterator[_Fact]:
        for path, reference, meant in self._meanings:
            if not meant or not all(x.needs_symbol and not x.is_marked for x in meant):
                continue
            if any(x.has("virtual") for x in meant) and len(reference.name) == 1:
                continue  # it is called through the class's table
            for entity in meant:
                if fact := self._use(path, reference, entity):
                    yield fact

    def _use(self, path: str, reference: Reference, entity: Entity) -> _Fact | None:
        use, owner = (path, reference.offset), entity.name[:-1]
        if entity.has("private") and reference.scope[: len(owner)] != owner:
            return None  # it must mean something else
        if not filenames.is_header(path):
            target = self._other_target(path, entity)
            return _Fact(entity, Evidence.OTHER_TARGET, target.name, use) if target else None
        if path not in self._public or not self._users_reach(path, reference):
            return None
        # With no definition to go by, a free function may be one that users must supply.
        if self._survey.is_source and not (entity.units or entity.first.is_member):
            return None
        evidence = Evidence.MACRO_USE if reference.in_macro else Evidence.INLINE_USE
        return _Fact(entity, evidence, reference.user, use)

    def _users_reach(self, path: str, reference: Reference) -> bool:
        """Whether it is in code that is compiled outside the library too."""
        if reference.is_private and reference.user not in self._survey.skims[path].words:
            return False
        return self._switches.isdisjoint(reference.guards)

    def _other_target(self, unit: str, entity: Entity) -> BuildTarget | None:
        """A target that holds the unit and gets the entity from shared libraries alone."""
        holders, build = set(self._libraries.targets_of(entity)), self._survey.build
        for target in self._libraries.holders.get(unit, ()):
            linked = build.linked_by(target) & holders if target.links else holders
            is_linked_here = target.kinds.isdisjoint(("STATIC", "OBJECT"))
            are_shared = all(each.may_be_shared and each is not target for each in linked)
            if linked and are_shared and is_linked_here and not target.depends_on_linking:
                return target
        return None

    def _classes(self) -> Iterator[NeededEntity]:
        classes = [x for x in self._entities if x.first.kind == "class" and x.path in self._public]
        thrown = {
            self._entities.class_named(reference.name, reference.scope, path)
            for path, reference, _ in self._meanings
            if reference.form == "thrown"
        }
        for each in classes:
            lineage = (each, *self._entities.bases(each))
            bases = {name[-1] for one in lineage for name in one.first.bases}
            if each in thrown or not STANDARD_EXCEPTIONS.isdisjoint(bases):
                yield from self._whole_class(each, Evidence.EXCEPTION)
            for base in lineage[1:] if each.macro else ():
                yield from self._whole_class(base, Evidence.BASE, "::".join(each.name))

    def _whole_class(self, owner: Entity, why: Evidence, other: str = "") -> Iterator[NeededEntity]:
        members = self._entities.members(owner)
        # One who marks members singly has chosen which.
        if owner.is_marked or any(each.is_marked for each in members):
            return
        for member in members:
            is_constructor = member.name[-1] == owner.name[-1]
            is_reached = member.has("virtual") or not member.has("private")
            is_needed = is_reached and not (is_constructor and why is Evidence.BASE)
            if is_needed and (hider := self._libraries.hider(member)):
                yield NeededEntity(owner.name, owner.places[0], hider, why, other)
                return

    def _instantiations(self) -> Iterator[NeededEntity]:
        groups = defaultdict(list)
        for each in self._entities.instantiations:
            key = self._entities.qualified(each), each.declared.arguments, each.declared.parameters
            groups[key].append(each)
        marking = {each.path for each in self._entities.instantiations if each.declared.macro}
        for (name, _, _), places in groups.items():
            templates = [x for x in self._entities.by_name.get(name, ()) if x.has("generic")]
            if not templates or templates[0].path not in self._public:
                continue
            if any(x.declared.is_marked for x in places) or any(x.is_marked for x in templates):
                continue
            units = [x.path for x in places if "extern" not in x.declared.specifiers]
            hider = self._libraries.of_instance(templates[0], units)
            if hider and self._is_out_of_sight(templates[0], places, not marking.isdisjoint(units)):
                yield NeededEntity(name, places[0], hider, Evidence.INSTANTIATION)

    def _is_out_of_sight(self, template: Entity, places: list[Placed], beside_marked: bool) -> bool:
        """Whether users cannot instantiate it for themselves, and find no symbol either."""
        is_class = template.first.kind == "class"
        parts = self._entities.members(template) if is_class else [template]
        is_extern = any(
            x.path in self._public and "extern" in x.declared.specifiers for x in places
        )
        if self._survey.tables.mentions(template.name[-1]) or any(x.is_marked for x in parts):
            return False
        for part in parts:
            first = part.first
            if first.kind != "function" or not first.specifiers.isdisjoint(("inline", "private")):
                continue
            if first.is_member and first.is_definition:
                continue
            seen = {x.path for x in part.places if x.in_header and x.declared.is_definition}
            if is_extern or not seen or (beside_marked and template.path not in seen):
                return True
        return False

"""The files' declarations gathered into entities, and C++ name lookup among them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from builddoctor.cxx import filenames
from builddoctor.cxx.exports.interface import Interface
from builddoctor.cxx.exports.references import Reference
from builddoctor.cxx.syntax import lexer
from builddoctor.cxx.syntax.declarations import Declared, Name

BUILT_IN = {"bool", "char", "wchar_t", "char8_t", "char16_t", "char32_t", "float", "double", "void"}
BUILT_IN |= {f"{sign}{x}" for sign in ("", "unsigned ") for x in ("char", "short", "int", "long")}
VARIABLE: tuple[object, ...] = ("variable",)


class Placed(NamedTuple):
    path: str
    declared: Declared

    @property
    def in_header(self) -> bool:
        return filenames.is_header(self.path)


@dataclass(eq=False)
class Entity:
    """One class, variable or overload, with every statement that declares or defines it."""

    name: Name
    places: list[Placed] = field(default_factory=list)

    @property
    def first(self) -> Declared:
        return self.places[0].declared

    @property
    def path(self) -> str:
        return self.places[0].path

    @property
    def macro(self) -> str | None:
        return next(filter(None, (each.declared.macro for each in self.places)), None)

    @property
    def is_marked(self) -> bool:
        return any(each.declared.is_marked for each in self.places)

    @property
    def needs_symbol(self) -> bool:
        """Whether a header declares it, and no header lets its users compile it themselves."""
        found = [each.declared for each in self.places if each.in_header]
        return bool(found) and all(x.needs_symbol and "device" not in x.specifiers for x in found)

    @property
    def units(self) -> list[str]:
        """The source files that define it."""
        return [x.path for x in self.places if x.declared.is_definition and not x.in_header]

    def has(self, specifier: str) -> bool:
        return any(specifier in each.declared.specifiers for each in self.places)


class Entities:
    """Every entity of the files that were read."""

    def __init__(self, interfaces: Mapping[str, Interface]) -> None:
        self.interfaces = interfaces
        self.by_name: dict[Name, list[Entity]] = {}
        self.instantiations: list[Placed] = []
        self._exact: dict[tuple[Name, tuple[object, ...]], Entity] = {}
        self._members: defaultdict[Name, list[Entity]] = defaultdict(list)
        placed = [Placed(path, x) for path, each in interfaces.items() for x in each.declarations]
        self._classes = {x.declared.name for x in placed if x.declared.kind == "class"}
        # Declarations come first, so that a definition's qualified name can be looked up.
        unmatched = []
        for each in sorted(placed, key=_order):
            if each.declared.is_instantiation:
                self.instantiations.append(each)
            elif each.in_header or not each.declared.specifiers & {"static"}:
                unmatched += [] if self._add(each, guess=False) else [each]
        for each in unmatched:
            self._add(each, guess=True)

    def __iter__(self) -> Iterator[Entity]:
        return (entity for overloads in self.by_name.values() for entity in overloads)

    def _add(self, placed: Placed, *, guess: bool) -> bool:
        """An alias may spell a parameter another way, but exact matches have the first claim."""
        declared = placed.declared
        name = self.qualified(placed)
        overloads = self.by_name.setdefault(name, [])
        key = name, _identity(declared)
        # A variable's definition with arguments reads as a function's declaration.
        known = self._exact.get(key) or (
            declared.kind != "class" and self._exact.get((name, VARIABLE))
        )
        same = [known] if known else []
        if not same and (declared.is_definition or "friend" in declared.specifiers):
            same = [each for each in overloads if _may_define(each, declared)]
            if same and not guess:
                return False
        if not same:
            same = [Entity(name)]
            overloads += same
            self._exact[key] = same[0]
            self._members[name[:-1]] += same
        for entity in same:
            entity.places.append(placed)
        return True

    def qualified(self, placed: Placed) -> Name:
        """A declaration's full name: `detail::f` may be written anywhere that `detail` is seen."""
        declared = placed.declared
        scope, written = declared.name[: declared.depth], declared.name[declared.depth :]
        if len(written) > 1 or declared.is_instantiation:
            for name in self._candidates(written, scope, placed.path):
                if name in self.by_name or (name[:-1] in self._classes and len(written) > 1):
                    return name
        return declared.name

    def members(self, owner: Entity) -> list[Entity]:
        return [each for each in self._members[owner.name] if each.first.is_member]

    def class_named(self, name: Name, scope: Name, path: str) -> Entity | None:
        for full in self._candidates(name, scope, path):
            found = [each for each in self.by_name.get(full, ()) if each.first.kind == "class"]
            if found:
                return found[0]
        return None

    def bases(self, derived: Entity) -> list[Entity]:
        """Its base classes at any distance, as far as they are known."""
        found, pending = [], [derived]
        while pending:
            last = pending.pop(0)
            named = (self.class_named(x, last.name[:-1], last.path) for x in last.first.bases)
            fresh = [each for each in named if each and each is not derived and each not in found]
            found += fresh
            pending += fresh
        return found

    def meant_by(self, reference: Reference, path: str) -> list[Entity]:
        """The overloads among which a compiler would choose."""
        if reference.receiver is None:
            found = self._look_up(reference.name, reference.scope, path)
        else:
            found = self._of_receiver(reference, path)
        if found and found[0].first.kind == "class":
            if reference.form == "mention":
                return []
            found = self.by_name.get((*found[0].name, found[0].name[-1]), [])
        elif reference.form == "object":
            return []
        count = reference.arguments
        return [
            x
            for x in found
            if count is None or x.first.kind != "function" or x.first.accepts(count)
        ]

    def _look_up(self, name: Name, scope: Name, path: str) -> list[Entity]:
        for full in self._candidates(name, scope, path):
            # Inside a class, its own name is the class and not its constructors.
            is_injected = len(name) == 1 and full[-2:-1] == name
            if not is_injected and (found := self._in_scope(full)):
                return found
        return []

    def _in_scope(self, full: Name) -> list[Entity]:
        if full in self.by_name or full[:-1] not in self._classes:
            return self.by_name.get(full, [])
        owner = self.class_named(full[:-1], (), "")
        inherited = (
            self.by_name.get((*x.name, full[-1])) for x in (self.bases(owner) if owner else ())
        )
        return next(filter(None, inherited), [])

    def _of_receiver(self, reference: Reference, path: str) -> list[Entity]:
        words = [word for word in reference.receiver or () if word not in ("const", "*", "&", "&&")]
        if "<" in words and words[words.index("<") - 1].endswith("_ptr"):
            words = words[words.index("<") + 1 : -1]
        name = tuple(filter(lexer.is_name, words)) if "<" not in words else ()
        owner = self.class_named(name, reference.scope, path) if name else None
        return self._in_scope((*owner.name, reference.name[-1])) if owner else []

    def _candidates(self, name: Name, scope: Name, path: str) -> Iterator[Name]:
        prefixes = [scope[:length] for length in range(len(scope), -1, -1)]
        yield from (prefix + name for prefix in prefixes)
        usings = self.interfaces[path].usings if path in self.interfaces else ()
        yield from (prefix + using + name for using in usings for prefix in prefixes)


def _order(placed: Placed) -> tuple[bool, bool, bool]:
    declared = placed.declared
    is_qualified = len(declared.name) - declared.depth > 1
    return not placed.in_header, is_qualified, "friend" in declared.specifiers


def _identity(declared: Declared) -> tuple[object, ...]:
    """What tells apart the entities of one name."""
    if declared.kind == "function":
        return "generic" in declared.specifiers, declared.parameters, declared.qualifiers
    return VARIABLE if declared.kind == "variable" else ("class", declared.arguments)


def _may_define(entity: Entity, declared: Declared) -> bool:
    first = entity.first
    if first.kind != "function" or any(each.declared.is_definition for each in entity.places):
        return False
    is_operator = declared.name[-1].startswith("operator")
    if declared.is_member or is_operator or first.qualifiers != declared.qualifiers:
        return False
    is_alike = ("generic" in first.specifiers) == ("generic" in declared.specifiers)
    pairs = zip(first.parameter_types, declared.parameter_types, strict=False)
    # No alias explains two built-in types, or one type with and without `const`.
    differs = first.parameter_types == declared.parameter_types or any(
        x != y and {x, y} <= BUILT_IN for x, y in pairs
    )
    return is_alike and len(first.parameters) == len(declared.parameters) and not differs

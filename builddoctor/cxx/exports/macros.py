"""Finds export macros by what they expand to on Windows, whatever they are called."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from builddoctor.cxx.syntax import lexer
from builddoctor.cxx.syntax.conditions import Reach, names_tested
from builddoctor.cxx.syntax.expressions import MacroEnvironment
from builddoctor.cxx.syntax.source import Branch, Source
from builddoctor.model.lazy_regex import lazy
from builddoctor.model.location import Location

EXPORT, IMPORT, VISIBLE, UNKNOWN = "export", "import", "visible", "unknown"
# The attributes, and the wrappers for them that widely used libraries define for their users.
MARKS = {"dllexport": EXPORT, "__dllexport__": EXPORT, "visibility": VISIBLE}
MARKS |= {"dllimport": IMPORT, "__dllimport__": IMPORT, "__visibility__": VISIBLE}
MARKS |= dict.fromkeys(("C10_EXPORT", "BOOST_SYMBOL_EXPORT", "Q_DECL_EXPORT"), EXPORT)
MARKS |= dict.fromkeys(("C10_IMPORT", "BOOST_SYMBOL_IMPORT", "Q_DECL_IMPORT"), IMPORT)
WORD = lazy(r"[A-Za-z_]\w*+")
HIDING = lazy(r'"(?:hidden|internal)"')
MOST_WORDS = 8


class Arm(NamedTuple):
    """One `#define` of a macro."""

    path: str
    source: Source
    offset: int
    words: tuple[str, ...]
    on_windows: bool
    # Whether it is the one in force on Windows for someone who defines nothing.
    by_default: bool

    @property
    def guards(self) -> list[Branch]:
        return self.source.guards_at(self.offset)


@dataclass
class ExportMacro:
    """A macro that expands to an export or import attribute, with each definition of it."""

    name: str
    # Each definition that Windows can reach, with what it may mean there.
    arms: list[tuple[Arm, frozenset[str]]] = field(default_factory=list)
    # The macros whose definition makes it export rather than import.
    switches: tuple[str, ...] = ()
    # Whether it is one half from which a two-sided macro is made.
    is_helper: bool = False
    exports_by_default: bool = False
    # Every definition, on any system.
    definitions: list[Arm] = field(default_factory=list)

    @property
    def meanings(self) -> frozenset[str]:
        return frozenset(meaning for _, meanings in self.arms for meaning in meanings)

    @property
    def two_sided(self) -> bool:
        return {EXPORT, IMPORT} <= self.meanings

    @property
    def can_be_overridden(self) -> bool:
        """Whether it is defined under `#ifndef` itself, so that a build can pass its own."""
        return any(self.name in names_tested(arm.guards) for arm, _ in self.arms)

    @property
    def words(self) -> set[str]:
        return {word for arm, _ in self.arms for word in arm.words}

    @property
    def locations(self) -> list[Location]:
        return [arm.source.location(arm.path, arm.offset) for arm, means in self.arms if means]


def discover(
    macro_words: Mapping[str, str],
    read: Callable[[str], Source | None],
    windows: Mapping[str, str | None],
) -> dict[str, ExportMacro]:
    """The export macros, from each file's prescan and the macros predefined on Windows."""
    arms, names = _follow_definitions(macro_words, read, windows)
    meanings: dict[str, frozenset[str]] = dict.fromkeys(names, frozenset())

    def meaning_of(arm: Arm) -> frozenset[str]:
        found: set[str] = set()
        for word in arm.words:
            if word in MARKS:
                found.add(MARKS[word])
            elif word in meanings:
                found |= meanings[word]
            elif lexer.is_macro_name(word) and word not in arms:
                found.add(UNKNOWN)
        return frozenset(found - {UNKNOWN} or found)

    def exports(arm: Arm) -> bool:
        inner = (macros[word].exports_by_default for word in arm.words if word in macros)
        return EXPORT in map(MARKS.get, arm.words) or any(inner)

    macros: dict[str, ExportMacro] = {}
    # Each round carries a meaning one link further, and no chain has more links than names.
    for _ in names:
        before = [(each.meanings, each.exports_by_default) for each in macros.values()]
        for name in names:
            reached = [(arm, meaning_of(arm)) for arm in arms[name] if arm.on_windows]
            usual = any(arm.by_default and exports(arm) for arm, _ in reached)
            macros[name] = ExportMacro(
                name, reached, exports_by_default=usual, definitions=arms[name]
            )
            meanings[name] = macros[name].meanings
        if before == [(each.meanings, each.exports_by_default) for each in macros.values()]:
            break
    _find_switches(macros, windows)
    return macros


def _find_switches(macros: dict[str, ExportMacro], windows: Mapping[str, str | None]) -> None:
    for macro in macros.values():
        if macro.two_sided:
            macro.switches = _switches(macro, windows)
            for word in {word for arm in macro.definitions for word in arm.words} & macros.keys():
                macros[word].is_helper |= not macros[word].two_sided


def empty_definition(
    name: str, macros: Mapping[str, ExportMacro], system: Mapping[str, str | None]
) -> Arm | None:
    """A macro's definition on a system, if none that is possible there can make it visible."""

    def possible(macro: str) -> list[Arm]:
        arms = macros[macro].definitions
        reaches = {x.source: Reach(x.source, MacroEnvironment(dict(system))) for x in arms}
        return [arm for arm in arms if reaches[arm.source].at(arm.offset) is not False]

    seen, pending = {name}, [name]
    while pending:
        words = {word for arm in possible(pending.pop()) for word in arm.words} - seen
        # A macro from elsewhere may mean anything.
        if any(x in MARKS or lexer.is_macro_name(x) for x in words - macros.keys()):
            return None
        pending += words & macros.keys()
        seen |= words
    return next(iter(possible(name)), None)


def _follow_definitions(
    macro_words: Mapping[str, str],
    read: Callable[[str], Source | None],
    windows: Mapping[str, str | None],
) -> tuple[dict[str, list[Arm]], list[str]]:
    """The short macros of the files that matter, and the names of those that lead to a mark."""
    unread = {path: words.split() for path, words in macro_words.items() if words}
    arms: defaultdict[str, list[Arm]] = defaultdict(list)
    found: dict[str, None] = {}
    fresh = set(MARKS)
    while fresh:
        for path in [path for path, words in unread.items() if not fresh.isdisjoint(words)]:
            del unread[path]
            for name, arm in _arms(path, read(path), windows):
                arms[name].append(arm)
        known = found.keys() | MARKS.keys()
        fresh = {
            name
            for name, own in arms.items()
            if name not in found and any(not known.isdisjoint(arm.words) for arm in own)
        }
        found |= dict.fromkeys(sorted(fresh))
    return dict(arms), list(found)


def _arms(
    path: str, source: Source | None, windows: Mapping[str, str | None]
) -> Iterator[tuple[str, Arm]]:
    if source is None:
        return
    possible = Reach(source, MacroEnvironment(dict(windows)))
    usual = Reach(source, MacroEnvironment(dict(windows), closed=True))
    for name, parameters, body, offset in source.definitions:
        words = tuple(word for word in WORD.findall(body) if word not in (parameters or ()))
        if len(words) > MOST_WORDS or not {";", "{", "#"}.isdisjoint(body):
            continue
        if "visibility" in body and HIDING.match(source.text, source.text.find('"', offset)):
            words = tuple(word for word in words if MARKS.get(word) != VISIBLE)
        on_windows = possible.at(offset) is not False
        yield name, Arm(path, source, offset, words, on_windows, bool(usual.at(offset)))


def _switches(macro: ExportMacro, windows: Mapping[str, str | None]) -> tuple[str, ...]:
    importing = [arm for arm, meanings in macro.arms if meanings == {IMPORT}]
    shared = {guard for arm in importing for guard in arm.guards}
    exporting = [arm for arm, meanings in macro.arms if meanings == {EXPORT}]
    names = names_tested(guard for arm in exporting for guard in arm.guards if guard not in shared)
    return tuple(name for name in names if name not in windows and name != macro.name)

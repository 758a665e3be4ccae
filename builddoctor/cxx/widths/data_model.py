"""A file as one target's compiler sees it: the branches that it takes, and what its types are."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

from builddoctor.cxx.facts import Assumption
from builddoctor.cxx.syntax import lexer
from builddoctor.cxx.syntax.conditions import Reach, names_tested
from builddoctor.cxx.syntax.expressions import MacroEnvironment, type_spelling
from builddoctor.cxx.syntax.source import Source
from builddoctor.model.lazy_regex import lazy

EXACT_64 = frozenset({"int64_t", "uint64_t"})
LONGS = frozenset({"long", "unsigned long"})
USING = lazy(r"using\s++(?P<name>\w++)\s*+=(?P<type>[^;{}]{1,200}+);")
TYPEDEF = lazy(r"typedef\s(?P<name>)(?P<type>[^;{}]{1,200}+);")
TEMPLATE_PARAMETERS = [lazy(rf"{word}\s++(\w++)\s*+[,>=]") for word in ("typename", "class")]
# Build options that say nothing of the platform, so that any target may have them on or off.
FEATURE = lazy(r"CUDA|ROCM|(?<![A-Z])(?:HIP|GPU)|OPENMP|DEBUG|^(?:WITH|ENABLE)_")
ABOUT_WIDTHS = lazy(r"LONG|INT|32|64")
# Code that asks how wide `long` is before it relies on it.
WIDTH_TEST = lazy(r"sizeof\s*+\(\s*+(?:unsigned\s++)?long|LONG_(?:MAX|BIT)|SIZEOF_LONG")
WIDTH_TEST_REACH = 400


class TargetModel(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def macros(self) -> Mapping[str, str | None]: ...

    @property
    def types(self) -> Mapping[str, tuple[str, int]]: ...

    def may_compile(self, path: str) -> bool: ...


class Suspect(NamedTuple):
    """Code that is wrong on the targets for which `fails` holds, if they compile all of it."""

    kind: Assumption
    what: str
    offsets: tuple[int, ...]
    fails: Callable[[MacroEnvironment], bool | None]
    end: int | None = None


def long_is_narrow(environment: MacroEnvironment) -> bool:
    return environment.types["long"][1] < 8


def asks_width(source: Source, at: int) -> bool:
    return WIDTH_TEST.search(source.code, max(at - WIDTH_TEST_REACH, 0), at) is not None


def as_written(tokens: Sequence[str]) -> str:
    return re.sub(
        r" (?=::|->|[<>(),.\[\]](?![=<>])|\*(?! \w))|(?<=[:<(!.\[])(?<!<<) |(?<=->) ",
        "",
        " ".join(tokens),
    )


class Aliases:
    """A file's `using` and `typedef` names."""

    def __init__(self, source: Source) -> None:
        self.definitions: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
        for match in (*USING.finditer(source.code), *TYPEDEF.finditer(source.code)):
            tokens = lexer.tokenize(match["type"])
            if tokens:
                name = match["name"] or tokens.pop()
                spelling = "" if "*" in tokens or "(" in tokens else type_spelling(tokens)
                self.definitions[name].append((match.start(), spelling))
        self.parameters = {
            name for each in TEMPLATE_PARAMETERS for name in each.findall(source.code)
        }
        for name in self.parameters:
            self.definitions.pop(name, None)

    def of(self, spellings: frozenset[str]) -> set[str]:
        """The names that stand for one of these types, on some target at least."""
        return {
            name
            for name, found in self.definitions.items()
            if any(spelling in spellings for _, spelling in found)
        }


class View:
    """A file as one target sees it. Directives are followed only where its macros leave a doubt."""

    def __init__(self, source: Source, aliases: Aliases, target: TargetModel) -> None:
        self.source = source
        self.target = target
        self._aliases = aliases
        self._predefined = MacroEnvironment(dict(target.macros), target.types)

    @cached_property
    def reach(self) -> Reach:
        return Reach(self.source, MacroEnvironment(dict(self.target.macros), self.target.types))

    @cached_property
    def _with_own_names(self) -> MacroEnvironment:
        types = dict(self.target.types)
        for name, found in self._aliases.definitions.items():
            live = [spelling for at, spelling in found if self.reach.at(at) is not False]
            meanings = set(map(types.get, live))
            if len(meanings) == 1 and (meaning := meanings.pop()):
                types.setdefault(name, meaning)
        return dataclasses.replace(self.reach.environment, types=types)

    def fails(self, suspect: Suspect) -> bool:
        verdict = suspect.fails(self._predefined)
        return bool(suspect.fails(self._with_own_names)) if verdict is None else verdict

    def compiles(self, offsets: tuple[int, ...]) -> bool:
        return all(map(self.reach.at, offsets))

    def compiles_with_options(self, offsets: tuple[int, ...]) -> bool:
        if any(self.reach.at(offset) is False for offset in offsets):
            return False
        return any(all(map(reach.at, offsets)) for reach in self._with_options)

    @cached_property
    def _with_options(self) -> list[Reach]:
        branches = {found.branch for found in self.source.directives if found.branch}
        # A macro that switches a whole file on is an option too, unless it names a platform.
        whole = names_tested(x for x in branches if x.parent is None and self.source.holds_all(x))
        options = [
            name
            for name in names_tested(branches)
            if (FEATURE.search(name) or (name in whole and self.target.may_compile(name)))
            and not ABOUT_WIDTHS.search(name)
        ]
        settings = [dict.fromkeys(options, value) for value in ("1", None)] if options else []
        return [
            Reach(
                self.source, MacroEnvironment({**setting, **self.target.macros}, self.target.types)
            )
            for setting in settings
        ]

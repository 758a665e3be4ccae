"""What an expression may stand for. A path is a string, with a wildcard for each unknown part."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from builddoctor.analysis.python.sources import Module

# Any text at all; and text from the user's machine, which names nothing in a wheel.
ANY, OUTSIDE = "\1", "\2"
MOST_VALUES, MOST_ITEMS, LONGEST_TEXT = 32, 512, 4096

# All that one expression may be: constants, and the classes below.
Values = tuple[Any, ...]
UNKNOWN: Values = (ANY,)
EITHER: Values = (True, False)


@dataclass(frozen=True)
class Foreign:
    """A built-in, or something in another distribution, by its dotted name."""

    name: str


@dataclass(frozen=True)
class Imported:
    """One of the package's modules, or with `name` something in it, until it is first used."""

    module: Module
    name: str = ""


@dataclass(eq=False)
class Items:
    """A list, tuple or set. Unless it `is_exact`, it may hold fewer items or more."""

    items: list[Values] = field(default_factory=list)
    is_exact: bool = True


@dataclass(eq=False)
class Namespace:
    """The variables of a module, a call, a class or an instance; or a dictionary's entries."""

    module: Module
    kind: str
    variables: dict[str, Values] = field(default_factory=dict)
    # Where to look next: an enclosing scope, a class, or the source of `import *`.
    parents: list[Any] = field(default_factory=list)


class Function(NamedTuple):
    """A function of the package's, with the scope of its definition and any first arguments."""

    node: ast.FunctionDef | ast.Lambda
    scope: Namespace
    bound: tuple[Values, ...] = ()


@dataclass(eq=False)
class Postponed:
    """A call of a function that loads nothing. It is followed only if loading needs its value."""

    function: Function
    given: list[Values]
    named: dict[str, Values]
    result: Values | None = None


class Method(NamedTuple):
    """A method of a string, a list, a dictionary or something unknown."""

    owner: Any
    name: str


@dataclass(frozen=True)
class DllDirectory:
    """What `os.add_dll_directory` returns."""

    paths: tuple[str, ...]


@dataclass(frozen=True)
class FileFinder:
    """importlib's finder of the modules in a directory, which is one of these."""

    paths: tuple[str, ...]


def union(groups: Iterable[Values]) -> Values:
    found: dict[Any, None] = {}
    for group in groups:
        found |= dict.fromkeys(group)
        if len(found) > MOST_VALUES:
            return (*list(found)[:MOST_VALUES], ANY)
    return tuple(found)


def text(value: Any) -> str:
    is_known = isinstance(value, str | int) and len(str(value)) <= LONGEST_TEXT
    return str(value) if is_known else ANY


def texts(values: Values) -> tuple[str, ...]:
    return tuple(dict.fromkeys(text(value) for value in values if value is not None))


def combinations(groups: Iterable[Values]) -> Iterator[tuple[Any, ...]]:
    """One value from each group, in every way. Past a limit, unknowns stand for the rest."""
    ways = itertools.product(*(group or UNKNOWN for group in groups))
    yield from itertools.islice(ways, MOST_VALUES)
    if (further := next(ways, None)) is not None:
        yield (ANY,) * len(further)


def concatenated(parts: Iterable[Values]) -> Values:
    return union((text("".join(map(text, way))),) for way in combinations(parts))


def is_exact(value: Any) -> bool:
    if isinstance(value, str):
        return ANY not in value and OUTSIDE not in value
    if isinstance(value, Items):
        is_short = value.is_exact and len(value.items) <= MOST_VALUES
        return is_short and all(len(x) == 1 and _is_scalar(x[0]) for x in value.items)
    return value is None or isinstance(value, int | float)


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, Items) and is_exact(value)


def constant(value: Any) -> Any:
    """An exact value as Python has it."""
    return tuple(item[0] for item in value.items) if isinstance(value, Items) else value


def truth(value: Any) -> Values:
    if isinstance(value, str):
        return (bool(value),) if value.strip(ANY + OUTSIDE) or not value else EITHER
    if isinstance(value, Items):
        return (bool(value.items),) if value.is_exact else EITHER
    return (bool(value),) if is_exact(value) else EITHER


def elements(values: Values) -> Items:
    """What iterating over any of them gives."""
    if len(values) == 1 and isinstance(values[0], Items):
        return values[0]
    items: list[Values] = []
    for value in values:
        if isinstance(value, Items):
            items += value.items
        elif isinstance(value, Namespace) and value.kind == "dict":
            items += ((key,) for key in value.variables)
        elif value is not None:
            items.append((OUTSIDE,) if value == OUTSIDE else UNKNOWN)
    return Items(list(dict.fromkeys(items))[:MOST_ITEMS], is_exact=False)


def any_element(values: Values) -> Values:
    return union(elements(values).items[: 2 * MOST_VALUES]) or UNKNOWN


def pattern(path: str) -> re.Pattern[str]:
    """What a path with wildcards matches. Each part is found once, so no input can be slow."""
    first, *rest = map(re.escape, re.split(f"{ANY}+", path))
    middle = "".join(f"(?>.*?{part})" for part in rest[:-1])
    return re.compile(first + middle + "".join(f".*{part}" for part in rest[-1:]), re.DOTALL)

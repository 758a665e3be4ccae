"""Symbols by their last identifier, so that only those in question need demangling."""

from collections import defaultdict
from collections.abc import Collection

from builddoctor.model.lazy_regex import lazy


def _counted(tens: int) -> str:
    """Itanium's identifiers whose length, which stands before them, starts with this digit."""
    longer = "|".join(f"{units}.{{{10 * tens + units}}}" for units in range(10))
    return f"{tens}(?:{longer}|.{{{tens}}})"


COUNTED = "|".join(map(_counted, range(1, 10)))
# For each line: the last identifier before template arguments, or a special member's code.
LAST_IDENTIFIER = lazy(
    rf"\n(?:_Z(?:T[VI])?(?:N[KRO]*+({COUNTED})*|({COUNTED})?)"
    r"|(?:\?(?:\?(?:\$|_?\w))?(?:\?\$)?)?(\w*+))"
)


def by_identifier(symbols: Collection[str]) -> dict[str, list[str]]:
    """A constructor or an operator is under its class or namespace; a global operator under ''."""
    names = [symbol for symbol in symbols if "\n" not in symbol]
    index = defaultdict(list)
    for symbol, groups in zip(names, LAST_IDENTIFIER.findall("\n".join(["", *names])), strict=True):
        index[(groups[0] or groups[1]).lstrip("0123456789") or groups[2]].append(symbol)
    return index

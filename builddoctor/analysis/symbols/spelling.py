"""Find the export that a missing symbol was meant to be, by comparing demangled names."""

import bisect
import difflib
import enum
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from builddoctor.binaries.demangling import demangle, is_mangled, qualified_name
from builddoctor.binaries.facts import Binary, Format
from builddoctor.model.lazy_regex import lazy
from builddoctor.platforms.providers import Provider

WIDE = lazy(r"\b(?:long long|long(?! double)|__int64)\b|(?<=\d)(u?)ll?\b")
NARROW = lazy(r"\b(?:long(?! (?:long|double))(?<!long long)|int)\b")
OLD_STRING = lazy(r"std::basic_string<char,std::char_traits<char>,std::allocator<char>>")
NEW_ABI = lazy(r"__cxx11::|\[abi:cxx11\]")
LONG_ARGUMENT = r"<(?:const )?(?:unsigned )?(long long|long)(?: const)? ?[,>]"
LEAD, LENGTH = lazy(r"_Z(?:T[VIST])?N?[rVKRO]*(?:St)?"), lazy(r"\d{1,4}")
# Past this many names, reading every export costs less than searching for each.
MOST_SEARCHES = 100
MOST_COMPARED = 50


class Difference(enum.Enum):
    INTEGER = "integer"
    STRING_ABI = "string-abi"
    LINKAGE = "linkage"
    SIGNATURE = "signature"


class Twin(NamedTuple):
    """An export that a missing symbol may have been meant to be, and how they differ."""

    symbol: str
    difference: Difference


def last_name(symbol: str) -> str:
    """The identifier that any other spelling of this symbol must contain."""
    words = [word for word in re.findall(r"\w+", qualified_name(symbol)) if word != "operator"]
    return words[-1] if words else ""


def _lead(symbol: str) -> str:
    """How any spelling with other types begins: up to the first template argument or parameter."""
    if not (start := LEAD.match(symbol)):
        return re.split(r"@@|\?\$", symbol)[0]
    end = start.end()
    while length := LENGTH.match(symbol, end):
        end = length.end() + int(length[0])
    return symbol[:end]


class Overloads:
    """A library's exports that share a name with any of `wanted`."""

    def __init__(self, binary: Binary, wanted: Iterable[str]) -> None:
        self._binary, self._wanted = binary, wanted
        self._exports = sorted(binary.exports.all)

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        names, exports = set(map(last_name, self._wanted)), iter(self._exports)
        if len(names) <= MOST_SEARCHES:
            exports = filter(re.compile("|".join(map(re.escape, names))).search, exports)
        by_name = defaultdict(list)
        for export in exports:
            by_name[last_name(export)].append(export)
        return by_name

    def retyped(self, symbol: str) -> Twin | None:
        """A twin that differs in its types alone. Quicker than `twin_of`: it needs no index."""
        lead = _lead(symbol)
        following = itertools.islice(self._exports, bisect.bisect_left(self._exports, lead), None)
        alike = itertools.takewhile(lambda item: item.startswith(lead), following)
        return self._with_other_types(symbol, alike) if is_mangled(symbol) else None

    def _with_other_types(self, symbol: str, candidates: Iterable[str]) -> Twin | None:
        ours, texts = demangle(symbol), {demangle(item): item for item in candidates}
        long_is_narrow = self._binary.bits == 32 or self._binary.format is Format.PE
        folds = [(Difference.STRING_ABI, _any_string), (Difference.INTEGER, _any_int64)]
        folds += [(Difference.INTEGER, _any_int32)] if long_is_narrow else []
        for difference, fold in folds if texts else ():
            folded = fold(ours)
            for text, item in texts.items():
                if text != ours and fold(text) == folded:
                    return Twin(item, difference)
        return None

    def twin_of(self, symbol: str) -> Twin | None:
        candidates = [item for item in self._by_name.get(last_name(symbol), ()) if item != symbol]
        if twin := self._with_other_types(symbol, candidates):
            return twin
        ours, texts = demangle(symbol), {demangle(item): item for item in candidates}
        name = qualified_name(symbol)
        alike = [text for text, item in texts.items() if qualified_name(item) == name]
        for text in alike:
            if is_mangled(texts[text]) != is_mangled(symbol):
                return Twin(texts[text], Difference.LINKAGE)
        close = difflib.get_close_matches(
            ours, (alike or [*texts])[:MOST_COMPARED], 1, 0 if alike else 0.8
        )
        return Twin(texts[close[0]], Difference.SIGNATURE) if close else None


def uses_new_strings(symbol: str) -> bool:
    return "cxx11" in symbol


def is_wrong_accessor(symbol: str, binary: Binary, framework: Provider) -> bool:
    """Whether it names a 64-bit accessor by the type that int64_t is not on this platform."""
    match = re.search(rf"\b{framework.int64_accessor}{LONG_ARGUMENT}", demangle(symbol))
    return match is not None and match[1] != int64_type(binary)


def int64_type(binary: Binary) -> str:
    return "long" if binary.format is Format.ELF and binary.bits == 64 else "long long"


def _any_int64(text: str) -> str:
    return WIDE.sub(r"\1<64>", text)


def _any_int32(text: str) -> str:
    return NARROW.sub("<32>", text)


def _any_string(text: str) -> str:
    return OLD_STRING.sub("std::string", NEW_ABI.sub("", text).replace(" ", ""))

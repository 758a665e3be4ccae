"""Where an artifact's headers declare a symbol, for rules that explain why one is missing."""

import contextlib
import functools
import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from builddoctor.artifacts.model import Artifact
from builddoctor.cxx import filenames, prescan
from builddoctor.cxx.exports.macros import discover
from builddoctor.cxx.syntax import lexer
from builddoctor.cxx.syntax.declarations import Declared, declared_in, is_named, name_parts
from builddoctor.cxx.syntax.source import Source
from builddoctor.model.errors import LimitError
from builddoctor.platforms.targets import WINDOWS

# The macro is only a hint in a cure, so a sample of the names decides it.
SAMPLED_NAMES, ENOUGH_VOTES = 100, 12


class Declaration(NamedTuple):
    """Where a header declares a name, and the export macro on it or on its class."""

    path: str
    line: int
    excerpt: str
    macro: str | None


def find_declaration(artifact: Artifact, qualified_name: str) -> Declaration | None:
    """Where its headers declare a name, preferring a declaration that is not inline."""
    return _headers_of(artifact).find(qualified_name)


def export_macro_of(artifact: Artifact, qualified_names: Iterable[str]) -> str | None:
    """The export macro that most of these names are declared with, judged by a sample."""
    headers = _headers_of(artifact)
    names = sorted({name for name in qualified_names if not name.startswith(("std::", "__"))})
    # The first votes should come from all over the library.
    stride = len(names) // ENOUGH_VOTES + 1
    spread = [name for start in range(stride) for name in names[start::stride]]
    votes: Counter[str] = Counter()
    for name in spread[:SAMPLED_NAMES]:
        if (found := headers.find(name)) and found.macro:
            votes[found.macro] += 1
        if votes.total() == ENOUGH_VOTES:
            break
    return votes.most_common(1)[0][0] if votes else None


class _Headers:
    def __init__(self, artifact: Artifact) -> None:
        headers = (item for item in artifact.members.values() if filenames.is_header(item.name))
        self._texts = {item.name: lexer.decode(item.read_or_empty()) for item in headers}
        self._declared: dict[str, list[Declared]] = {}
        words = {path: prescan.macro_words(text) for path, text in self._texts.items()}
        self._macros = discover(words, self._source, WINDOWS.macros)

    def find(self, qualified_name: str) -> Declaration | None:
        wanted = name_parts(qualified_name)
        matches: list[tuple[tuple[bool, bool], str, Declared]] = []
        for path in self._candidates(wanted):
            hidden_scopes = "NAMESPACE" in self._texts[path]
            matches += [
                ((each.name == wanted, each.needs_symbol or each.kind == "class"), path, each)
                for each in self._declared_in(path)
                if is_named(each, wanted, hidden_scopes=hidden_scopes)
            ]
            if any(all(rank) for rank, _, _ in matches):
                break
        if not matches:
            return None
        _, path, best = max(matches, key=lambda match: match[0])
        source = self._source(path)
        assert source
        place = source.location(path, best.offset)
        return Declaration(path, place.line or 1, place.excerpt or "", best.macro)

    def _candidates(self, wanted: tuple[str, ...]) -> list[str]:
        """The headers that hold the name, those that define its class or namespace first."""
        words = [word for part in wanted for word in re.findall(r"\w+", part)[:1]]
        if not words:
            return []
        rarest = max(words[-2:], key=len)
        whole_name = re.compile(rf"{words[-1]}\b(?<!\w{words[-1]})")
        paths = [path for path, text in self._texts.items() if rarest in text]
        paths = paths or list(self._texts)
        paths = [path for path in paths if whole_name.search(self._texts[path])]
        if len(words) > 1:
            opening = re.compile(words[-2] + r"\s*+(?:final\b|:|\{|<)")
            # A macro may open the namespace.
            by_macro = [path for path in paths if "NAMESPACE" in self._texts[path]]
            opened = [path for path in paths if opening.search(self._texts[path])]
            paths = list(dict.fromkeys(opened + by_macro))
        return paths

    def _declared_in(self, path: str) -> list[Declared]:
        if path not in self._declared:
            self._declared[path] = []
            with contextlib.suppress(LimitError):
                if source := self._source(path):
                    self._declared[path] = list(declared_in(source, self._macros, guess=True))
        return self._declared[path]

    def _source(self, path: str) -> Source | None:
        try:
            return Source(self._texts[path])
        except LimitError:
            return None


@functools.lru_cache(maxsize=4)
def _headers_of(artifact: Artifact) -> _Headers:
    return _Headers(artifact)

"""A source file as code, directives and the `#if` branches that they lie in."""

from __future__ import annotations

import bisect
import itertools
import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from builddoctor.cxx.syntax import lexer
from builddoctor.model import limits
from builddoctor.model.lazy_regex import lazy
from builddoctor.model.location import Location

# A newline is put before the text, so that every directive follows one.
DIRECTIVE = lazy(r"\n[ \t\f\v]*+#[ \t]*+(\w*+)([^\n]*+)")
DEFINITION = lazy(r"(\w+)(?:\(([^)]*)\))?(.*)")
NOT_DEFINED = lazy(r"!\s*+defined[\s(]++(\w++)[\s)]*+")
INCLUDED_NAME = lazy(r'<[^>]+>|"[^"]+"')
NOT_BLANK = lazy(r"[^\s#]")
OPENERS = ("if", "ifdef", "ifndef")
ALTERNATIVES = ("elif", "elifdef", "elifndef", "else")
EXCERPT_CHARACTERS = 160


@dataclass(eq=False, slots=True)
class Branch:
    """One arm of an `#if`. `previous` is the arm before it, and an `#else` has condition `1`."""

    condition: str
    parent: Branch | None
    previous: Branch | None
    start: int
    end: int
    depth: int
    has_alternative: bool = False
    is_include_guard: bool = False

    def enclosing(self) -> Iterator[Branch]:
        """Itself and the branches around it, include guards aside."""
        branch: Branch | None = self
        while branch:
            if not branch.is_include_guard:
                yield branch
            branch = branch.parent


class Directive(NamedTuple):
    """A preprocessor line: the offset of its `#`, and the branch in force after it."""

    name: str
    argument: str
    offset: int
    branch: Branch | None


class Definition(NamedTuple):
    """A `#define`. An object-like macro has no `parameters`."""

    name: str
    parameters: tuple[str, ...] | None
    body: str
    offset: int


class Source:
    """One file in three forms that share their offsets: `text`, `masked` and `code`.

    `masked` has no comments and empty literals. `code` has, besides, only the `#` of a directive.
    """

    def __init__(self, text: str) -> None:
        self.text, self._splices = lexer.splice(f"\n{text}")
        self.masked = lexer.mask(self.text)
        self.directives = self._read_directives()

    @cached_property
    def code(self) -> str:
        return DIRECTIVE.sub(_only_hash, self.masked)

    def _read_directives(self) -> list[Directive]:
        directives = []
        branch: Branch | None = None
        for match in DIRECTIVE.finditer(self.masked):
            name, argument = match[1], match[2].strip()
            offset = self.masked.index("#", match.start())
            if name in OPENERS or name in ALTERNATIVES or name == "endif":
                branch = self._next_branch(branch, name, argument, offset)
            elif name in ("include", "import"):
                name = "include"
                start = match.end() - len(match[2].lstrip())
                included = INCLUDED_NAME.match(self.text, start, match.end())
                argument = included[0] if included else argument
            directives.append(Directive(name, argument, offset, branch))
        self._mark_include_guards(directives)
        return directives

    def _next_branch(self, now: Branch | None, name: str, text: str, at: int) -> Branch | None:
        if name.endswith("def"):
            text = f"{'!' if name.endswith('ndef') else ''}defined({text.partition(' ')[0]})"
        if name in OPENERS:
            depth = now.depth + 1 if now else 1
            limits.require_within(depth, limits.CONDITION_NESTING, "nested #if directives")
            return Branch(text, now, None, at, len(self.text), depth)
        if now is None:
            return None
        now.end = at
        if name == "endif":
            return now.parent
        now.has_alternative = True
        return Branch(
            "1" if name == "else" else text, now.parent, now, at, len(self.text), now.depth
        )

    def _mark_include_guards(self, directives: list[Directive]) -> None:
        """Mark as true each `#ifndef X` with a bare `#define X` directly inside."""
        for name, argument, offset, branch in directives:
            if name != "define" or branch is None or branch.previous or branch.has_alternative:
                continue
            tested = NOT_DEFINED.fullmatch(branch.condition[:EXCERPT_CHARACTERS])
            if tested and argument.split()[:1] == [tested[1]]:
                has_more = self.masked.count("\n", offset, branch.end) > 1
                branch.is_include_guard = has_more and argument.split()[1:] in ([], ["1"])

    @cached_property
    def definitions(self) -> list[Definition]:
        found = []
        for name, argument, offset, _ in self.directives:
            if name == "define" and (match := DEFINITION.match(argument)):
                parameters = None if match[2] is None else tuple(re.findall(r"\w+", match[2]))
                found.append(Definition(match[1], parameters, match[3].strip(), offset))
        return found

    def branch_at(self, offset: int) -> Branch | None:
        index = bisect.bisect_right(self.directives, offset, key=lambda found: found.offset)
        return self.directives[index - 1].branch if index else None

    def guards_at(self, offset: int) -> list[Branch]:
        """The branches around an offset, but for those around the whole file."""
        branch = self.branch_at(offset)
        return [each for each in branch.enclosing() if not self.wraps_file(each)] if branch else []

    def wraps_file(self, branch: Branch) -> bool:
        """Whether all code and includes lie inside it: it says who may use the file at all."""
        return branch.condition[:1] == "!" and self.holds_all(branch)

    def holds_all(self, branch: Branch) -> bool:
        first, last = self._extent
        return branch.start <= first and last <= branch.end

    @cached_property
    def _extent(self) -> tuple[int, int]:
        offsets = [found.offset for found in self.directives if found.name == "include"]
        if first := NOT_BLANK.search(self.code):
            offsets += [first.start(), len(self.code.rstrip("# \t\n\f\v"))]
        return min(offsets, default=-1), max(offsets, default=-1)

    @cached_property
    def _line_ends(self) -> list[int]:
        lengths = map(len, self.text.split("\n"))
        return list(itertools.accumulate(map(operator.add, lengths, itertools.repeat(1))))

    def line_at(self, offset: int) -> int:
        joined = bisect.bisect_right(self._splices, offset)
        return bisect.bisect_right(self._line_ends, offset) + joined

    def location(self, path: str, offset: int, end: int | None = None) -> Location:
        """The excerpt runs from the start of the line to the end of the one that holds `end`."""
        first = bisect.bisect_right(self._line_ends, offset)
        last = bisect.bisect_right(self._line_ends, min(end or offset, len(self.text)))
        start = self._line_ends[first - 1] if first else 0
        if offset - start > EXCERPT_CHARACTERS // 2:
            start = offset
        stop = min(self._line_ends[last], start + 4 * EXCERPT_CHARACTERS)
        excerpt = " ".join(self.text[start:stop].split())[:EXCERPT_CHARACTERS]
        return Location(path, self.line_at(offset), "".join(filter(str.isprintable, excerpt)))


def _only_hash(match: re.Match[str]) -> str:
    line = match[0]
    return line[: line.index("#") + 1].ljust(len(line))

"""Expands the function-like macros that a file defines for itself."""

import bisect
from collections import defaultdict
from collections.abc import Sequence

from builddoctor.cxx.syntax import lexer
from builddoctor.cxx.syntax.source import Definition, Source

# Macros that call each other can double their output at every step.
MOST_TOKENS = 20_000
MOST_CALLS = 200


class Macros:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._by_name: defaultdict[str, list[Definition]] = defaultdict(list)
        for definition in source.definitions:
            if definition.parameters is not None:
                self._by_name[definition.name].append(definition)

    def definition(self, name: str, at: int) -> Definition | None:
        """The one in force at an offset, unless which it is depends on an `#if`."""
        known = self._by_name.get(name, [])
        index = bisect.bisect_left(known, at, key=lambda definition: definition.offset)
        if not index:
            return None
        found = known[index - 1]
        guards = self._source.guards_at(found.offset)
        return found if not guards or guards[0].end > at else None

    def expand(self, tokens: Sequence[str], at: int) -> list[str] | None:
        """The tokens with macros expanded, or None if that does not finish within the bounds."""
        pending, done, calls = list(tokens), [], 0
        index = 0
        while index < len(pending):
            is_call = pending[index + 1 : index + 2] == ["("]
            macro = self.definition(pending[index], at) if is_call else None
            end = lexer.closing(pending, index + 1) if macro else None
            if macro is None or end is None:
                done.append(pending[index])
                index += 1
                continue
            body = _substituted(macro, pending[index + 2 : end])
            pending, index, calls = body + pending[end + 1 :], 0, calls + 1
            if calls > MOST_CALLS or len(pending) + len(done) > MOST_TOKENS:
                return None
        return done


def _substituted(macro: Definition, inside: list[str]) -> list[str]:
    arguments = lexer.split_commas(inside, templates=False)
    values = dict(zip(macro.parameters or (), arguments, strict=False))
    result: list[str] = []
    hashes = 0
    for token in lexer.tokenize(macro.body):
        if token == "#":
            hashes += 1
            continue
        value = values.get(token, [token])
        if hashes == 1:
            value = ['""']
        elif hashes and result and value:
            value = [result.pop() + value[0], *value[1:]]
        result += value
        hashes = 0
        if len(result) > MOST_TOKENS:
            break
    return result

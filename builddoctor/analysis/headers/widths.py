"""Each file's width faults, with the aliases, members and functions of the headers it includes."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator

from builddoctor.analysis.headers.tree import SourceTree, shown
from builddoctor.cxx import prescan
from builddoctor.cxx.facts import WidthFault
from builddoctor.cxx.syntax import lexer
from builddoctor.cxx.syntax.names import Names
from builddoctor.cxx.widths import detection
from builddoctor.cxx.widths.data_model import Aliases
from builddoctor.cxx.widths.operands import Operands
from builddoctor.cxx.widths.scope import Question
from builddoctor.model.errors import LimitError
from builddoctor.platforms.targets import TARGETS

WIDE_WORDS = frozenset({"int64_t", "uint64_t", "long"})
# How far from a name the type that makes it matter may stand.
BEFORE_NAME, AFTER_NAME = 80, 600


class Widths:
    """The scan read each file alone. Those that other files can tell more about are read again."""

    def __init__(self, tree: SourceTree) -> None:
        self._tree = tree
        self._text = tree.text
        self._names = functools.cache(lambda path: Names(tree.source(path)))
        self._below = functools.cache(lambda path: dict.fromkeys(tree.written_below(path)))
        self._declares = functools.cache(self._may_declare)
        self._definers: defaultdict[str, set[str]] = defaultdict(set)
        made_from = defaultdict(set)
        outside = {} if len(tree.members) == len(tree.artifact.members) else self._outside_aliases()
        for path, aliases in {**{x: y.aliases for x, y in tree.sources.items()}, **outside}.items():
            for name, last in aliases:
                self._definers[name].add(path)
                made_from[last].add(name)
        wide = list(WIDE_WORDS)
        for name in wide:
            wide += made_from.pop(name, set()).difference(wide)
        self._wide = frozenset(wide)

    def faults(self) -> Iterator[tuple[str, WidthFault]]:
        for path, facts in self._tree.sources.items():
            try:
                found = None if facts.questions is None else self._again(path, facts.questions)
            except LimitError as error:
                raise LimitError(f"{shown(path)}: {error}") from error
            yield from ((path, each) for each in (facts.width_faults if found is None else found))

    def _again(
        self, path: str, questions: frozenset[tuple[str, str]]
    ) -> tuple[WidthFault, ...] | None:
        text = self._text(path)
        included = functools.partial(self._included, path)
        used = (self._wide - WIDE_WORDS).intersection(lexer.words(text))
        used = frozenset(x for x in used if self._definers[x] - {path} and not _is_own(x, text))
        answers = (
            included(Question(*each)) for each in (*questions, *(("alias", x) for x in used))
        )
        if not any(answers):
            return None
        source = self._tree.source(path)
        operands = Operands(source, Aliases(source), included)
        imported = detection.imported_aliases(operands, used)
        operands.aliases.definitions |= {name: [(0, each)] for name, each in imported.items()}
        finders = detection.finders_for(text, has_shift=True, imported=" ".join(imported.values()))
        return detection.faults(path, operands, finders, TARGETS.values())

    def _included(self, path: str, question: Question) -> list[Names]:
        if question.kind == "alias":
            definers = self._definers.get(question.name, set()) - {path}
            is_worth_it = bool(definers) and question.name in self._wide
            return (
                [self._names(x) for x in definers if x in self._below(path)] if is_worth_it else []
            )
        return [
            self._names(x)
            for x in self._below(path)
            if question.name in self._text(x) and self._declares(x, question)
        ]

    def _may_declare(self, path: str, question: Question) -> bool:
        text, name = self._text(path), question.name
        if question.kind == "class":
            return re.search(rf"{name}(?<=\s{name})\s*+(?:final\b|:(?!:)|\{{)", text) is not None
        for match in re.finditer(rf"{name}(?<=[\s*&]{name})\s*+[(;=\[]", text):
            head = re.split(r"[;{}(=,]", text[max(match.start() - BEFORE_NAME, 0) : match.start()])[
                -1
            ]
            tail = text[match.end() : match.end() + AFTER_NAME].partition(")")[0]
            words = lexer.words(head.rpartition("\n\n")[2])
            if (
                words
                and "return" not in words
                and not self._wide.isdisjoint(words + lexer.words(tail) * match[0].endswith("("))
            ):
                return True
        return False

    def _outside_aliases(self) -> dict[str, tuple[tuple[str, str], ...]]:
        """Those in the files of `--with` and `-I` that are included."""
        tree = self._tree
        seen: set[str] = set()
        for path, facts in tree.sources.items():
            if facts.questions is not None:
                seen |= {found for _, _, found in tree.graph.closure(path, seen) if found}
        return {x: prescan.aliases(self._text(x)) for x in seen if x not in tree.sources}


def _is_own(name: str, text: str) -> bool:
    """Whether the file has an alias or a template parameter of that name."""
    return re.search(rf"(?:typename|class|using) {name}\b", text) is not None

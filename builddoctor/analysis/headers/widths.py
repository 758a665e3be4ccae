"""Each file's width faults, with the aliases, members and functions of the headers it includes."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator

from builddoctor.analysis.headers.tree import SourceTree, project_of, shown
from builddoctor.artifacts.model import Kind
from builddoctor.cxx import filenames, prescan
from builddoctor.cxx.facts import SourceFacts, WidthFault
from builddoctor.cxx.syntax import lexer
from builddoctor.cxx.syntax.names import TypedNames
from builddoctor.cxx.widths import detection
from builddoctor.cxx.widths.data_model import Aliases
from builddoctor.cxx.widths.operands import Operands
from builddoctor.cxx.widths.scope import Question
from builddoctor.model.errors import LimitError
from builddoctor.platforms.targets import TARGETS

WIDE_WORDS = frozenset({"int64_t", "uint64_t", "long"})
WIDE_TYPES = ("int64_t", "long long", "Tensor")
# How far from a name the type that makes it matter may stand.
BEFORE_NAME, AFTER_NAME = 80, 600


class Widths:
    """The scan read each file alone. Those that other files can tell more about are read again."""

    def __init__(self, tree: SourceTree) -> None:
        self._tree = tree
        # A wheel may hold thousands of headers, so only aliases are followed, from its own.
        self._follows_all = tree.artifact.kind is not Kind.WHEEL and not tree.artifact.native
        self._files = {
            path
            for path, facts in tree.sources.items()
            if not facts.is_generated
            and (self._follows_all or project_of(path) in tree.own_projects)
        }
        self._names = functools.cache(lambda path: TypedNames(tree.source(path)))
        self._below = functools.cache(tree.graph.below)
        self._words = functools.cache(lambda path: frozenset(lexer.words(tree.text(path))))
        self._declares = functools.cache(self._may_declare)
        aliases = list(self._aliases())
        self._definers = _wide_aliases(aliases)
        self._long = {name for name, last, _ in aliases if last == "long"}
        self._wide = WIDE_WORDS.union(self._definers)

    def faults(self) -> Iterator[tuple[str, WidthFault]]:
        tree = self._tree
        for path, facts in tree.sources.items():
            try:
                found = self._again(path, facts) if path in self._files else facts.width_faults
            except LimitError as error:
                raise LimitError(f"{shown(path)}: {error}") from error
            yield from ((path, each) for each in found)

    def _again(self, path: str, facts: SourceFacts) -> tuple[WidthFault, ...]:
        text = self._tree.text(path)
        if not (
            detection.finders_for(text, "int64_t long")
            or any(detection.finders_of_conversions(text, bool(self._long), True))
        ):
            return facts.width_faults
        named = self._definers.keys() & lexer.words(text)
        used = [
            x for x in named if not _is_own(x, text) and self._included(path, Question("alias", x))
        ]
        has_long_alias = not self._long.isdisjoint(used)
        has_wide = bool(used) or self._follows_all or any(word in text for word in WIDE_TYPES)
        finders = list(detection.finders_of_conversions(text, has_long_alias, has_wide))
        kept = facts.width_faults
        if used or self._follows_all:
            finders += detection.finders_for(text, "int64_t long" if has_long_alias else "int64_t")
            kept = ()
        if not finders:
            return facts.width_faults
        source = self._tree.source(path)
        operands = Operands(source, Aliases(source), functools.partial(self._included, path))
        imported = detection.imported_aliases(operands, used)
        operands.aliases.definitions |= {name: [(0, each)] for name, each in imported.items()}
        suspects = [suspect for finder in finders for suspect in finder(operands)]
        return kept + detection.faults(path, operands, suspects, TARGETS.values())

    def _included(self, path: str, question: Question) -> list[TypedNames]:
        if question.kind == "alias":
            definers = self._definers.get(question.name, set()) - {path}
            found = definers and definers & self._below(path)
        else:
            near = self._below(path) if self._follows_all else ()
            found = {
                x for x in near if question.name in self._words(x) and self._declares(x, question)
            }
        return list(map(self._names, sorted(found)))

    def _may_declare(self, path: str, question: Question) -> bool:
        text, name = self._tree.text(path), question.name
        if question.kind == "class":
            return prescan.class_head(name).search(text) is not None
        for match in re.finditer(rf"{name}(?<=[\s*&]{name})\s*+[(;=\[]", text):
            before = text[max(match.start() - BEFORE_NAME, 0) : match.start()]
            words = lexer.words(re.split(r"[;{}(=,]|\n\n", before)[-1])
            if words and "return" not in words:
                after = text[match.end() : match.end() + AFTER_NAME].partition(")")[0]
                if not self._wide.isdisjoint(words + lexer.words(after) * match[0].endswith("(")):
                    return True
        return False

    def _aliases(self) -> Iterator[tuple[str, str, str]]:
        """Each alias with its last word and its file, also of what `--with` and `-I` supply."""
        tree, files = self._tree, set(self._files)
        if tree.companions or tree.include_dirs:
            files.update(*map(self._below, self._files))
        for path in filter(filenames.is_header, files):
            yield from ((*each, path) for each in prescan.aliases(tree.text(path)))


def _wide_aliases(aliases: list[tuple[str, str, str]]) -> dict[str, set[str]]:
    """The names that mostly stand for `long` or a 64-bit type, with the files that define them.

    One like `value_type` is a different type in each class, and says nothing by itself.
    """
    definitions: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
    made_from: defaultdict[str, set[str]] = defaultdict(set)
    for name, last, path in aliases:
        definitions[name].append((last, path))
        made_from[last].add(name)
    wide = list(WIDE_WORDS)
    for word in wide:
        for name in sorted(made_from[word].difference(wide)):
            votes = [last in wide for last, _ in definitions[name] if last != name]
            wide += [name] if 2 * sum(votes) >= len(votes) else []
    return {name: {path for _, path in definitions[name]} for name in set(wide) - WIDE_WORDS}


def _is_own(name: str, text: str) -> bool:
    """Whether the file has a template parameter of that name."""
    return any(
        f"{keyword} {name}{end}" in text for keyword in ("typename", "class") for end in ",> "
    )

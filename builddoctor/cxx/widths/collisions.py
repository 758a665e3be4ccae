"""Overloads and specialisations that are one and the same wherever `int64_t` is a given type."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from builddoctor.cxx.facts import Assumption
from builddoctor.cxx.syntax import declarators, lexer, outline
from builddoctor.cxx.syntax.expansion import Macros
from builddoctor.cxx.syntax.expressions import INTEGER_WORDS, MacroEnvironment, type_spelling
from builddoctor.cxx.syntax.source import Source
from builddoctor.cxx.widths.data_model import EXACT_64, Suspect
from builddoctor.cxx.widths.operands import Operands
from builddoctor.model import limits
from builddoctor.model.lazy_regex import lazy

# `long` as a parameter or as an argument of a template or a macro, and not in a cast or a sizeof.
LONG_IN_SIGNATURE = lazy(
    r"(?:,|<(?<!cast<)|operator\s|\((?<![(,]\()(?<![-=+*&|,?:]\s\()(?<!sizeof\()(?<!return \())"
    r"\s*+(?:(?:const|unsigned|signed)\s++)*+long\b(?!\s++double)"
)
# Constraints and SFINAE are how code lets such overloads coexist.
CONSTRAINT = lazy(r"requires|enable_if|REQUIRES|ENABLE_IF|TEMPLATE")
PLACEHOLDER = "<64>"


class Signature(NamedTuple):
    """An overload or specialisation: its `shape`, with placeholders for its 64-bit `types`."""

    shape: tuple[object, ...]
    types: tuple[str, ...]
    name: str
    offset: int
    # Whether a second one is an error. A free function may be declared any number of times.
    exclusive: bool


def collisions(operands: Operands) -> Iterator[Suspect]:
    source, aliases = operands.source, operands.aliases
    if not LONG_IN_SIGNATURE.search(source.masked):
        return
    fixed = EXACT_64 | aliases.of(EXACT_64)
    by_shape = defaultdict(list)
    for statement in _statements(source, fixed):
        if signature := _signature(statement, fixed):
            by_shape[signature.shape].append(signature)
    for rivals in by_shape.values():
        # The arms of an #if may repeat a signature; a generated table has thousands.
        limits.require_within(len(rivals), limits.RIVAL_OVERLOADS, f"overloads of {rivals[0].name}")
        for first, second in itertools.combinations(rivals, 2):
            differing = [
                pair for pair in zip(first.types, second.types, strict=True) if pair[0] != pair[1]
            ]
            if not (differing and first.exclusive and second.exclusive):
                continue
            if all((one in fixed) != (other in fixed) for one, other in differing):
                what = f"{first.name} for {' and for '.join(differing[0])}"
                offsets = tuple(dict.fromkeys((first.offset, second.offset)))
                fails = functools.partial(_are_same, differing)
                yield Suspect(Assumption.COLLISION, what, offsets, fails)


def _are_same(pairs: list[tuple[str, str]], environment: MacroEnvironment) -> bool | None:
    types = environment.types
    if not all(name in types for pair in pairs for name in pair):
        return None
    return all(types[one] == types[other] for one, other in pairs)


def _statements(source: Source, fixed: frozenset[str]) -> Iterator[outline.Statement]:
    """Those that name a 64-bit type, with the file's own macro calls expanded."""
    macros = Macros(source)
    mentions = re.compile("|".join(map(re.escape, sorted({"long", *fixed}))))
    in_a_macro = any(mentions.search(each.body) for each in source.definitions)
    statements = outline.statements(source)
    for previous, statement in zip(
        ["", *(each.head for each in statements)], statements, strict=False
    ):
        name = statement.head.partition("(")[0].strip()
        is_relevant = mentions.search(statement.head) is not None
        if macros.definition(name, statement.offset) is None:
            if is_relevant and not (statement.after_macro and CONSTRAINT.search(previous)):
                yield statement
        elif is_relevant or in_a_macro:
            expanded = " ".join(
                macros.expand(lexer.tokenize(statement.head), statement.offset) or ()
            )
            if mentions.search(expanded):
                ending = "{}" if statement.body else ";"
                yield from _placed(outline.statements(Source(f"{expanded}{ending}")), statement)


def _placed(
    expanded: list[outline.Statement], call: outline.Statement
) -> Iterator[outline.Statement]:
    for statement in expanded:
        if statement.scope.owner is None:
            scope = call.scope._replace(names=call.scope.names + statement.scope.names)
            yield statement._replace(offset=call.offset, scope=scope)


def _signature(statement: outline.Statement, fixed: frozenset[str]) -> Signature | None:
    found = declarators.parse(statement.head)
    if found is None or lexer.is_macro_name(found.name[-1]) or "friend" in found.before:
        return None
    is_instantiation = "template" in found.before
    if CONSTRAINT.search(statement.head):
        return None
    if found.kind == "variable" and found.template is None:
        return None
    tokens = [*found.name[-1].split(), "<", *found.arguments, ">"]
    for parameter in found.parameters:
        tokens += [*declarators.parameter_type(parameter), ","]
    shape, types = _abstracted(tokens, fixed)
    owner = statement.scope.owner
    qualifiers = found.qualifiers
    # Function templates that differ in their return type are distinct.
    returns = found.before if found.is_template and found.kind == "function" else ()
    identity = (found.kind, found.name[:-1], found.template, is_instantiation, qualifiers, returns)
    is_member = owner is not None and found.kind == "function"
    is_defined = statement.body is not None or "=" in found.after
    return Signature(
        (statement.scope.names, owner and owner.offset, identity, shape),
        types,
        found.name[-1] if " " not in found.name[-1] else "a conversion",
        statement.offset,
        is_member or is_defined or (is_instantiation and "extern" not in found.before),
    )


def _abstracted(
    tokens: Sequence[str], fixed: frozenset[str]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    shape: list[str] = []
    types: list[str] = []
    words = [token for token in tokens if token not in ("std", "::")]
    for is_integer, group in itertools.groupby(words, INTEGER_WORDS.__contains__):
        for word in [type_spelling(list(group))] if is_integer else group:
            is_wide = word in fixed or (word.endswith("long") and is_integer)
            shape += [PLACEHOLDER] if is_wide else [">", ">"] if word == ">>" else [word]
            types += [word] if is_wide else []
    return tuple(shape), tuple(types)

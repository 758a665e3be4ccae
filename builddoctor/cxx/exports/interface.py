"""What one file declares, defines and uses, as plain values that can cross processes."""

from collections.abc import Mapping
from typing import NamedTuple

from builddoctor.cxx.exports.references import Reference, References
from builddoctor.cxx.syntax import lexer, outline
from builddoctor.cxx.syntax.conditions import Reach
from builddoctor.cxx.syntax.declarations import Declared, Name, describe
from builddoctor.cxx.syntax.expressions import MacroEnvironment
from builddoctor.cxx.syntax.source import Source
from builddoctor.model.lazy_regex import lazy

WORD = lazy(r"\w++")
USING = lazy(r"using\s++(?:namespace\s++([\w:]++)|([\w:]+)::\w++)\s*+;")


class Reading(NamedTuple):
    """How to read a file. With `names`, only the statements that hold one, and the classes."""

    macros: frozenset[str]
    predefined: Mapping[str, str | None]
    # Whether a macro that neither the file nor `predefined` defines is taken as undefined.
    closed: bool
    names: frozenset[str] | None


class Interface(NamedTuple):
    """One file's declarations and references, in the branches that may be compiled."""

    declarations: list[Declared]
    references: list[Reference]
    # The namespaces that its using-declarations and using-directives name.
    usings: list[Name]
    # For each declaration under an `#if`, by its offset: where its branch starts.
    branches: dict[int, int]
    defines: frozenset[str]


def read_interface(text: str, request: Reading, used: frozenset[str]) -> Interface:
    """`used` holds the names whose references are wanted."""
    source = Source(text)
    reach = Reach(source, MacroEnvironment(dict(request.predefined), closed=request.closed))
    statements = outline.statements(source)
    is_pushed = any(
        each.name == "pragma" and "visibility push" in each.argument for each in source.directives
    )
    declarations = []
    for statement in statements:
        if not _is_wanted(statement, request.names) or reach.at(statement.offset) is False:
            continue
        if (found := describe(statement, request.macros, guess=True)) and _is_plain(found):
            declarations.append(found._replace(is_settled=True) if is_pushed else found)
    references = References(source, statements).to(used)
    usings = ("".join(pair) for pair in USING.findall(source.code))
    guards = ((each.offset, source.guards_at(each.offset)) for each in declarations)
    return Interface(
        declarations,
        [each for each in references if reach.at(each.offset) is not False],
        [tuple(filter(None, name.split("::"))) for name in dict.fromkeys(usings)],
        {offset: branches[0].start for offset, branches in guards if branches},
        frozenset(each.name for each in source.definitions),
    )


def _is_wanted(statement: outline.Statement, names: frozenset[str] | None) -> bool:
    if names is None or (statement.body and statement.body[0] == statement.body[1]):
        return True
    scope = statement.scope
    is_of_class = scope.owner is not None and scope.names[-1] in names
    return is_of_class or not names.isdisjoint(WORD.findall(statement.head))


def _is_plain(declared: Declared) -> bool:
    """Whether it is no macro call that merely looks like a declaration."""
    is_constructor = declared.name[-2:-1] == declared.name[-1:]
    is_capitals = lexer.is_macro_name(declared.name[-1])
    return declared.kind != "function" or is_constructor or not is_capitals

"""The functions, variables and classes that headers declare, and the export macros on them."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from builddoctor.cxx.syntax import declarators, lexer, outline
from builddoctor.cxx.syntax.source import Source
from builddoctor.model.lazy_regex import lazy

# For a header whose macros are defined in files that are not at hand.
EXPORT_LIKE = lazy(
    r"(?<![A-Z])(?:API|EXPORTS?|EXPORTED|IMPORT|DLL|PUBLIC|EXTERN|DECL|DECLSPEC|VISIBLE)(?![A-Z])"
    r"|API$|EXPORT$"
)
NO_SYMBOL = frozenset({"inline", "constexpr", "consteval", "__inline", "__forceinline"})
TEMPLATE_ARGUMENTS = lazy(r"<[^<>]*>|\[abi:\w+\]")
SYSTEM_CONVENTION = lazy(r"WINAPI|NTAPI|APIENTRY|stdcall|STDCALL")


class Declared(NamedTuple):
    """A declared name, with its export macro, and whether it is defined elsewhere."""

    name: tuple[str, ...]
    kind: str
    offset: int
    macro: str | None
    needs_symbol: bool
    is_member: bool
    c_linkage: bool
    # Whether it has the calling convention of Windows' own functions.
    is_system_call: bool


def declared_in(
    source: Source, macros: Collection[str], *, guess: bool = False
) -> Iterator[Declared]:
    """With `guess`, a macro that is merely named like an export macro counts as one."""
    for statement in outline.statements(source):
        found = declarators.parse(statement.head)
        scope = statement.scope
        if found is None or scope.unnamed or not _is_declaration(found, statement):
            continue
        macro = _export_macro(found, macros, guess)
        owner = None if "friend" in found.before else scope.owner
        if not macro and owner and found.kind != "class":
            macro = _export_macro(declarators.parse(owner.head), macros, guess)
        names = scope.names
        if scope.owner and not owner:
            names = enclosing_namespace(scope)
        c_linkage = scope.c_linkage or '" "' in found.before
        yield Declared(
            names + found.name,
            found.kind,
            statement.offset,
            macro,
            _needs_symbol(found, statement),
            owner is not None,
            c_linkage and owner is None,
            SYSTEM_CONVENTION.search(statement.head) is not None,
        )


def enclosing_namespace(scope: outline.Scope) -> tuple[str, ...]:
    while scope.owner and scope.parent:
        scope = scope.parent
    return scope.names


def _is_declaration(found: declarators.Declarator, statement: outline.Statement) -> bool:
    if found.kind == "class":
        return statement.body is not None
    if found.kind == "variable":
        if not {"extern", "static"}.isdisjoint(found.before):
            return True
        return not statement.scope.owner and any(map(lexer.is_macro_name, found.before[:1]))
    return bool(found.before) or statement.scope.owner is not None


def _needs_symbol(found: declarators.Declarator, statement: outline.Statement) -> bool:
    if statement.body or found.template is not None or statement.scope.in_template:
        return False
    if "static" in found.before and not statement.scope.owner:
        return False
    return found.kind != "class" and "=" not in found.after and NO_SYMBOL.isdisjoint(found.before)


def _export_macro(
    found: declarators.Declarator | None, known: Collection[str], guess: bool
) -> str | None:
    words = found.before if found else ()
    marks = [word for word in words if word in known]
    if guess:
        marks += [word for word in words if lexer.is_macro_name(word) and EXPORT_LIKE.search(word)]
    return marks[0] if marks else None


def name_parts(qualified_name: str) -> tuple[str, ...]:
    """The parts of a qualified name: `ns::Box<int>::get` is ns, Box and get."""
    scope, keyword, sign = qualified_name.partition("::operator")
    if qualified_name.startswith("operator"):
        return (qualified_name,)
    removed = 1
    while removed:
        scope, removed = TEMPLATE_ARGUMENTS.subn("", scope)
    parts = [part for part in scope.partition("(")[0].split("::") if part]
    return (*parts, f"operator{sign}") if keyword else tuple(parts)


def is_named(declared: Declared, wanted: tuple[str, ...], *, hidden_scopes: bool) -> bool:
    """With `hidden_scopes`, macros may open namespaces that the outline does not show."""
    if declared.name == wanted or (declared.c_linkage and declared.name[-1:] == wanted):
        return True
    if not hidden_scopes or declared.name[-1] != wanted[-1]:
        return False
    remaining = iter(wanted)
    return all(part in remaining for part in declared.name if not lexer.is_macro_name(part))

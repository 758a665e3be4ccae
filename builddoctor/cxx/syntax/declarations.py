"""The functions, variables and classes that headers declare, and the export macros on them."""

import functools
from collections.abc import Collection, Iterator
from typing import NamedTuple

from builddoctor.cxx.syntax import declarators, lexer, outline
from builddoctor.cxx.syntax.declarators import LINKAGE_WORDS, Declarator
from builddoctor.cxx.syntax.expressions import INTEGER_WORDS, type_spelling
from builddoctor.cxx.syntax.source import Source
from builddoctor.model.lazy_regex import lazy

# For a header whose macros are defined in files that are not at hand.
EXPORT_LIKE = lazy(
    r"(?<![A-Z])(?:API|EXPORTS?|EXPORTED|IMPORT|DLL|PUBLIC|EXTERN|DECL|DECLSPEC|VISIBLE)(?![A-Z])"
    r"|API$|EXPORT$"
)
HIDING = lazy(r"(?<![A-Z])(?:HIDDEN|NO_EXPORT|NOEXPORT|LOCAL|PRIVATE|INTERNAL)(?![A-Z])")
INLINE = frozenset({"inline", "constexpr", "consteval", "__inline", "__inline__", "__forceinline"})
INLINE_LIKE = lazy(r"(?i)(?<!no)(?<!no_)inline|constexpr")
DEVICE_CODE = frozenset({"__device__", "__global__", "__constant__"})
TEMPLATE_ARGUMENTS = lazy(r"<[^<>]*>|\[abi:\w+\]")
SYSTEM_CONVENTION = lazy(r"WINAPI|NTAPI|APIENTRY|stdcall|STDCALL")
NOT_IN_SIGNATURE = frozenset({"::", "const", "struct", "class", "enum", "typename", "__restrict"})
CONST = "const "
ACCESS = ("public", "protected", "virtual")
Name = tuple[str, ...]


class Declared(NamedTuple):
    """A class, function or variable as one statement declares it."""

    name: Name
    # How many parts of the name are its scope's, and not written in the statement.
    depth: int
    kind: str
    offset: int
    # Its own export macro, or else its class's.
    macro: str | None
    has_own_macro: bool
    # Whether an attribute or a class around it settles its visibility in another way.
    is_settled: bool
    # Whether it leaves the definition to another file.
    needs_symbol: bool
    is_definition: bool
    is_member: bool
    c_linkage: bool
    # Whether it has the calling convention of Windows' own functions.
    is_system_call: bool
    # Its parameters' types, spelt alike in every declaration, and how many have no default.
    parameters: tuple[str, ...]
    required: int
    bases: tuple[Name, ...]
    # The template arguments after its name.
    arguments: str
    # The keywords on it, with `private` for its access, and `generic` inside or for a template.
    specifiers: frozenset[str]
    # The `const`, `&` or `&&` after a member function's parameters.
    qualifiers: tuple[str, ...]

    @property
    def is_instantiation(self) -> bool:
        return "template" in self.specifiers

    @property
    def is_marked(self) -> bool:
        return bool(self.macro) or self.is_settled

    @property
    def parameter_types(self) -> list[str]:
        """Without `const`, pointers and references."""
        return [each.removeprefix(CONST).rstrip("&*") for each in self.parameters]

    def accepts(self, arguments: int) -> bool:
        is_variadic = bool(self.parameters) and self.parameters[-1].endswith("...")
        return self.required <= arguments and (is_variadic or arguments <= len(self.parameters))


def declared_in(
    source: Source, macros: Collection[str], *, guess: bool = False
) -> Iterator[Declared]:
    """With `guess`, a macro that is merely named like an export macro counts as one."""
    found = (describe(statement, macros, guess) for statement in outline.statements(source))
    return (each for each in found if each and "field" not in each.specifiers)


def describe(statement: outline.Statement, macros: Collection[str], guess: bool) -> Declared | None:
    found, scope = declarators.parse(statement.head), statement.scope
    if found is None or scope.unnamed or not _is_declaration(found, statement):
        return None
    owner = None if "friend" in found.before else scope.owner
    own = _export_macro(found, macros, guess)
    classes = list(_classes_around(scope)) if owner else []
    around = [_export_macro(each, macros, guess) for each in classes]
    inherited = around[0] if around and found.kind != "class" else None
    decorations = (word for each in (found, *classes) for word in each.before)
    names = enclosing_namespace(scope) if scope.owner and not owner else scope.names
    specifiers = _specifiers(found, statement, is_member=owner is not None)
    is_definition = _is_definition(found, statement, specifiers)
    return Declared(
        name=names + found.name,
        depth=len(names),
        kind=found.kind,
        offset=statement.offset,
        macro=own or inherited,
        has_own_macro=own is not None,
        is_settled=any(around) or any(map(_settles_visibility, decorations)),
        needs_symbol=not is_definition and _has_linkage(found, specifiers, owner is not None),
        is_definition=is_definition,
        is_member=owner is not None,
        c_linkage=(scope.c_linkage or '" "' in found.before) and owner is None,
        is_system_call=SYSTEM_CONVENTION.search(statement.head) is not None,
        parameters=tuple(map(_parameter, found.parameters)),
        required=sum("=" not in each and each[-1:] != (".",) for each in found.parameters),
        bases=_bases(found) if found.kind == "class" else (),
        arguments=_spelling(found.arguments),
        specifiers=specifiers,
        qualifiers=found.qualifiers,
    )


def enclosing_namespace(scope: outline.Scope) -> tuple[str, ...]:
    while scope.owner and scope.parent:
        scope = scope.parent
    return scope.names


def _is_declaration(found: Declarator, statement: outline.Statement) -> bool:
    if found.kind == "class":
        return statement.body is not None or ("template" in found.before and bool(found.arguments))
    is_special = len(found.name) > 1 or statement.scope.owner is not None
    return bool(found.before) or (is_special and found.kind == "function")


def _specifiers(found: Declarator, statement: outline.Statement, is_member: bool) -> frozenset[str]:
    words = {"static", "extern", "friend", "virtual", "template"}.intersection(found.before)
    before, after = found.before, found.after
    tests = {
        "inline": not INLINE.isdisjoint(before)
        or any(INLINE_LIKE.search(word) for word in before if word.isupper()),
        "virtual": "override" in after or "final" in after,
        "private": is_member and statement.scope.is_private,
        "generic": found.is_template or statement.scope.in_template,
        "specialised": found.template == (),
        "field": is_member and found.kind == "variable" and "static" not in before,
        "decorated": sum(map(lexer.is_macro_name, before)) > 1,
        "device": not DEVICE_CODE.isdisjoint(before),
        "deleted": after[-2:] in (("=", "delete"), ("=", "0")) and found.kind == "function",
    }
    return frozenset(words.union(word for word, holds in tests.items() if holds))


def _is_definition(found: Declarator, statement: outline.Statement, words: frozenset[str]) -> bool:
    if statement.body or "=" in found.after:
        return True
    if found.kind != "variable" or statement.scope.owner:
        return False
    # A leading macro may stand for `extern`.
    return "extern" not in words and not any(map(lexer.is_macro_name, found.before[:1]))


def _has_linkage(found: Declarator, words: frozenset[str], is_member: bool) -> bool:
    if found.kind == "class" or ("static" in words and not is_member):
        return False
    return words.isdisjoint(("inline", "generic", "specialised", "field", "template"))


def _settles_visibility(word: str) -> bool:
    return word.strip("_") in LINKAGE_WORDS or (word.isupper() and bool(HIDING.search(word)))


def _classes_around(scope: outline.Scope) -> Iterator[Declarator]:
    while scope.owner and scope.parent:
        if found := declarators.parse(scope.owner.head):
            yield found
        scope = scope.parent


def _export_macro(found: Declarator, known: Collection[str], guess: bool) -> str | None:
    words = found.before
    marks = [word for word in words if word in known]
    if guess:
        marks += [word for word in words if is_named_like_export(word)]
    return marks[0] if marks else None


@functools.lru_cache(maxsize=4096)
def is_named_like_export(word: str) -> bool:
    return lexer.is_macro_name(word) and bool(EXPORT_LIKE.search(word)) and not HIDING.search(word)


def _parameter(tokens: Name) -> str:
    if "[" in tokens[1:] and tokens[0] != "[":
        tokens = (*declarators.parameter_type(tokens[: tokens.index("[")]), "*")
    tokens = declarators.parameter_type(tokens)
    # A pointer's own `const` is no part of the signature.
    is_const = "const" in tokens[:-1] and ("*" in tokens or "&" in tokens)
    return f"{CONST * is_const}{_spelling(tokens)}"


def _spelling(tokens: Name) -> str:
    """A type without what declarations of one function may spell differently."""
    pairs = zip(tokens, (*tokens[1:], ""), strict=False)
    words = [word for word, after in pairs if after != "::" and word not in NOT_IN_SIGNATURE]
    integer = [word for word in words if word in INTEGER_WORDS]
    if integer and integer == words[: len(integer)]:
        words[: len(integer)] = [type_spelling(integer)]
    return "".join(words)


def _bases(found: Declarator) -> tuple[Name, ...]:
    """Those that are not private."""
    listed = found.after[found.after.index(":") + 1 :] if ":" in found.after else ()
    names = []
    for base in lexer.split_commas(listed):
        outer = base[: base.index("<")] if "<" in base else base
        is_default = "class" not in found.before and "private" not in outer
        if is_default or "public" in outer or "protected" in outer:
            names.append(tuple(x for x in outer if lexer.is_name(x) and x not in ACCESS))
    return tuple(filter(None, names))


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

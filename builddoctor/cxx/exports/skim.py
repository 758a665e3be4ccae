"""The skim: the bare names that a file declares, marks and uses, found by a few searches.

It costs a tenth of the outline. Like the prescan it only chooses the files to read properly.
"""

from collections.abc import Collection
from typing import NamedTuple

from builddoctor.cxx.syntax.declarations import is_named_like_export
from builddoctor.cxx.syntax.lexer import IN_BRACES, words
from builddoctor.model.lazy_regex import lazy

NOISE = lazy(r"""//[^\n]*+|/\*[^*]*+(?:\*(?!/)[^*]*+)*+(?:\*/)?|"(?:[^"\\\n]++|\\.)*+"?|'\\?.'""")
DIRECTIVE = lazy(r"#[ \t]*+(?:define([^\n]*+)|[^\n]*+)")
FUNCTION_BODY = lazy(
    r"\)(?:\s*+(?:const\b|noexcept\b|override\b|final\b|&|->[^;{}()]{1,200}+|[A-Z_]++\b))*+"
    rf"\s*+\{{({IN_BRACES})\}}"
)
CLASS_BODY = lazy(rf"(?:class|struct)\s([^;{{}}=]{{0,600}}+)\{{({IN_BRACES})\}}")
CLASS_NAME = lazy(r"(\w++)\s*+(?:<.*>\s*+)?(?:final\s*+)?$")
BASES = lazy(r"(?<!:):(?!:)")
PROTOTYPE_END = lazy(r"\)[\w\s&]*+;")
TEMPLATE = lazy(r"\btemplate\s*+<")
# The first name before a parenthesis that is no macro's or attribute's, with its qualifier.
FUNCTION = lazy(
    r"\b(?![A-Z0-9_]++\b|__|decltype\b|void\b|static_|sizeof\b)(?:(\w++)(?:<[^()<>]*+>)?::~?)?"
    r"(operator\b|\w++(?=(?:<[^()]{0,200}>)?\s*+\((?!\s*+\*)))"
)
CAPITALS = lazy(r"[A-Z][A-Z0-9_]{2,}+\b")
VARIABLE = lazy(r"(\w++)\s*+(?:\[[^\]]*+\]\s*+)*+$")
WORD = lazy(r"\w++")
HAS_BODY = "@"


class Skim(NamedTuple):
    """Names in one file. A member of a class is `Class::name`."""

    # Each marked class, function or variable, with its macro.
    marked: list[tuple[str, str]]
    # What is unmarked and defined elsewhere; and all that it declares outside any class.
    loose: set[str]
    declared: set[str]
    # Each class with the words of its base clause, and the marked ones that need no symbol.
    classes: dict[str, list[str]]
    all_inline: set[str]
    # The words in the unmarked operators, and the unmarked friends.
    operands: set[str]
    friends: set[str]
    # The words in the operators that are marked or have a body.
    defined_for: set[str]
    # Marked definitions, and unmarked explicit instantiations.
    peculiar: set[str]
    # The words in function bodies and macros, as one string, which pickles faster.
    used: str
    size: int

    @property
    def promised(self) -> list[tuple[str, str]]:
        """The marked names that should be in an export table, without their classes."""
        pairs = ((name.rpartition(":")[2], macro) for name, macro in self.marked)
        return [(x, macro) for x, macro in pairs if x != "operator" and x not in self.all_inline]

    @property
    def words(self) -> list[str]:
        return self.used.split()


def skim(text: str, macros: Collection[str]) -> Skim:
    parts = DIRECTIVE.split(NOISE.sub(" ", text.replace("\\\n", "")))
    pieces = FUNCTION_BODY.split("".join(parts[::2]))
    used = words(" ".join([*filter(None, parts[1::2]), *pieces[1::2]]))
    found = Skim(
        [], set(), set(), {}, set(), set(), set(), set(), set(), " ".join(set(used)), len(text)
    )
    _scope(found, f"){HAS_BODY};".join(pieces[::2]), "", macros, is_covered=False)
    return found


def _scope(found: Skim, text: str, owner: str, macros: Collection[str], is_covered: bool) -> None:
    pieces = CLASS_BODY.split(text) if "{" in text else [text]
    for before, head, body in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=False):
        own, *bases = BASES.split(head.rpartition(" class ")[2].rpartition("\nclass ")[2], 1)
        if not (name := CLASS_NAME.search(own)):
            continue
        found.classes[name[1]] = WORD.findall(bases[0]) if bases else []
        if macro := _macro_in(own[: name.start()], macros):
            found.marked.append((name[1], macro))
            found.all_inline.update(() if PROTOTYPE_END.search(body) else [name[1]])
        is_template = ">" in own or TEMPLATE.search(before.rpartition(";")[2]) is not None
        covers = is_covered or is_template or bool(macro)
        if not covers or "friend" in body:
            _scope(found, body, name[1], macros, covers)
    if not is_covered or "friend" in text:
        _statements(found, ";".join(pieces[::3]), owner, macros, is_covered)


def _statements(
    found: Skim, text: str, owner: str, macros: Collection[str], is_covered: bool
) -> None:
    for statement in text.split(";"):
        head, parenthesis, rest = statement.partition("(")
        is_friend = "friend" in head
        if not (parenthesis or "extern" in head or "static" in head or "template" in head):
            continue
        if is_covered and not is_friend:
            continue
        # Braces in a head close or open a namespace.
        head = head[max(head.rfind("{"), head.rfind("}")) + 1 :]
        # Most statements define a function inline, and only its name matters.
        if rest.endswith(HAS_BODY) and not CAPITALS.search(head) and "operator" not in head:
            if not owner and (parts := head.split()):
                found.declared.add("::".join(parts[-1].lstrip("*&").split("::")[-2:]))
        else:
            _statement(found, head + parenthesis + rest, "" if is_friend else owner, macros)


def _statement(found: Skim, text: str, owner: str, macros: Collection[str]) -> None:
    if "typedef" in text or "using " in text:
        return
    if "template class" in text or "template struct" in text:
        found.peculiar.update(() if _macro_in(text, macros) else words(text.partition("<")[0])[-1:])
        return
    declarator, equals, _ = text.partition("=")
    function = FUNCTION.search(text) if "(" in declarator or "operator" in declarator else None
    if not (match := function or VARIABLE.search(declarator[-200:])):
        return
    before = text[: match.start()] if function else declarator
    scope, bare = (function[1] or owner, function[2]) if function else (owner, match[1])
    name = f"{scope}::{bare}" if scope else bare
    has_body = text.endswith(HAS_BODY) or bool(equals and not function)
    if not owner:
        found.declared.add(name)
    macro = _macro_in(before, macros)
    found.defined_for.update(words(text) if name == "operator" and (macro or has_body) else ())
    if macro:
        found.marked.append((name, macro))
        found.peculiar.update([name] if has_body and not owner and "inline" not in before else ())
    elif "extern template" in before:
        found.peculiar.add(name)
    elif function and function[1]:
        return
    elif not has_body and _needs_symbol(text, before, bool(function), bool(owner)):
        found.loose.add(name)
        found.friends.update([name] if "friend" in before else ())
        found.operands.update(WORD.findall(text) if name == "operator" else ())


def _needs_symbol(text: str, before: str, is_function: bool, is_member: bool) -> bool:
    if "inline " in before or "constexpr" in before or "template" in before:
        return False
    if is_function:
        # Where #if unbalances braces, the statements of a body come here too.
        is_call = "return" in before or "." in before or not (is_member or before.strip())
        is_type = before.count("<") > before.count(">")
        return not (is_call or is_type or "=" in text.rpartition(")")[2])
    return ("static" if is_member else "extern") in before


def _macro_in(text: str, macros: Collection[str]) -> str | None:
    for word in CAPITALS.findall(text):
        if word in macros or is_named_like_export(word):
            return str(word)
    return None

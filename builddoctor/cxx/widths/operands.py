"""The integer types of expressions, as far as declarations tell them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from builddoctor.cxx.syntax import declarators, lexer
from builddoctor.cxx.syntax.expressions import INTEGER_WORDS, NUMBER, number, type_spelling
from builddoctor.cxx.syntax.names import Typed
from builddoctor.cxx.syntax.source import Source
from builddoctor.cxx.widths.data_model import EXACT_64, LONGS, Aliases
from builddoctor.cxx.widths.scope import Included, Scopes
from builddoctor.model import limits

LONGEST_OPERAND = 120
WIDE = EXACT_64 | {"long long", "unsigned long long"}
SIZES = frozenset({"size_t", "ssize_t", "ptrdiff_t", "intptr_t", "uintptr_t"})
SMALL = frozenset({"bool", "char", "short", "unsigned char", "unsigned short", "int32_t"})
SMALL |= {"int8_t", "uint8_t", "int16_t", "uint16_t"}
INTEGERS = WIDE | LONGS | SIZES | {"int", "unsigned int", "uint32_t"}
FLOATS = frozenset({"float", "double"})
# What the libraries that extensions build on call these types.
KNOWN_ALIASES = {"Py_ssize_t": "ssize_t", "npy_intp": "intptr_t", "__int64": "long long"}
CASTS = ("static_cast", "reinterpret_cast", "const_cast")
CONTAINERS = ("vector", "array", "span", "ArrayRef", "SmallVector", "array_t")
POINTERS = ("unique_ptr", "shared_ptr", "intrusive_ptr")
TENSOR_POINTERS = ("data_ptr", "const_data_ptr", "mutable_data_ptr")
TENSOR_NUMBERS = ("size", "stride", "numel", "dim", "storage_offset")
CHOOSERS = ("min", "max", "clamp", "minmax")
TEMPLATES = (*CASTS, *TENSOR_POINTERS, *CHOOSERS, "item")
QUALIFIERS = ("const", "volatile", "&", "&&", "__restrict", "__restrict__", "restrict", "template")
JOINS = (".", "->", "::")
# From the loosest to the tightest.
SIGNS = (("||", "&&"), ("|", "^"), ("&",), ("==", "!=", "<", ">", "<=", ">="), ("<<", ">>"))
LEVELS = (*SIGNS, ("+", "-"), ("*", "/", "%"))


class Operand(NamedTuple):
    """A type. Arithmetic gives several `names`, among which each target chooses."""

    names: frozenset[str]
    depth: int = 0
    is_container: bool = False
    # Whether `&`, `%` or `>>` may have cut the value down to 32 bits.
    is_cut: bool = False

    def is_a(self, names: frozenset[str], depth: int = 0) -> bool:
        return self.depth == depth and not self.is_container and not self.names.isdisjoint(names)

    @property
    def is_wide(self) -> bool:
        return self.is_a(WIDE) and self.names.isdisjoint(FLOATS)

    @property
    def is_long(self) -> bool:
        return self.is_a(LONGS) and self.names.isdisjoint(WIDE | FLOATS)


UNKNOWN = Operand(frozenset())


def _plain(name: str) -> Operand:
    return Operand(frozenset([name]))


def _agreed(found: Iterable[Operand]) -> Operand:
    distinct = set(found)
    return distinct.pop() if len(distinct) == 1 else UNKNOWN


def leading_operand(tokens: Sequence[str]) -> list[str]:
    """The postfix expression that the tokens start with: what a C cast applies to."""
    end = 1 if tokens and tokens[0] == "&" else 0
    while end < len(tokens):
        if _opens(tokens, end):
            closed = lexer.closing(tokens, end)
            if closed is None:
                break
            end = closed
        elif not (tokens[end][0].isalnum() or tokens[end][0] == "_" or tokens[end] in JOINS):
            break
        end += 1
    return list(tokens[:end])


def _opens(tokens: Sequence[str], at: int) -> bool:
    return tokens[at] in lexer.BRACKETS or (tokens[at] == "<" and tokens[at - 1] in TEMPLATES)


def split_operator(tokens: Sequence[str]) -> int | None:
    """The index of the binary operator, or of the `?`, that is applied last."""
    outside, at = [], 0
    while at < len(tokens):
        if _opens(tokens, at):
            at = lexer.closing(tokens, at) or len(tokens)
        elif at and (tokens[at - 1][-1].isalnum() or tokens[at - 1][-1] in "_)]}"):
            outside.append(at)
        at += 1
    if choices := [at for at in outside if tokens[at] == "?"]:
        return choices[0]
    for signs in LEVELS:
        found = [x for x in outside if tokens[x] in signs and not _follows_cast(tokens, x)]
        if found:
            return found[-1]
    return None


def _follows_cast(tokens: Sequence[str], at: int) -> bool:
    """Whether the sign is unary, as in `(long*)&x`, or the second half of `++`."""
    last = tokens[at - 2] if tokens[at - 1] == ")" else ""
    return last == "*" or last in INTEGER_WORDS or last.endswith("_t") or at == len(tokens) - 1


class Operands:
    """Gives the types of one file's expressions. What it cannot tell is UNKNOWN."""

    def __init__(self, source: Source, aliases: Aliases, included: Included) -> None:
        self.source, self.aliases = source, aliases
        self.scopes = Scopes(source, included)
        self.has_tensors = "Tensor" in source.code
        self._types: dict[str, Operand] = {}
        self._depth = self._links = 0

    def of_type(self, tokens: Sequence[str]) -> Operand:
        words = [token for token in tokens if token not in QUALIFIERS]
        depth = len(words) - len("".join(x if x == "*" else "x" for x in words).rstrip("*"))
        words = words[: len(words) - depth]
        if words[-1:] in ([">"], [">>"]) and "<" in words[1:]:
            found = self._of_template(words[words.index("<") - 1], words[words.index("<") + 1 :])
        elif words and words[-1] in INTEGER_WORDS:
            found = self._of_name(type_spelling([x for x in words if x in INTEGER_WORDS]))
        else:
            is_dependent = "typename" in words or ">" in words
            found = self._of_name(words[-1]) if words and not is_dependent else UNKNOWN
        if not found.names or (depth and found.is_container):
            return UNKNOWN
        return found._replace(depth=found.depth + depth)

    def _of_template(self, name: str, rest: list[str]) -> Operand:
        argument = (lexer.split_commas(rest[:-1]) or [[]])[0]
        element = self.of_type([x for x in argument if x not in ("[", "]")])
        if "<" in argument or element.depth or element.is_container:
            return UNKNOWN
        if name in POINTERS:
            return element._replace(depth=1)
        return element._replace(is_container=True) if name in CONTAINERS else _plain(name)

    def _of_name(self, name: str) -> Operand:
        if name in INTEGERS or name in FLOATS or name in SMALL:
            return _plain("int" if name in SMALL else name)
        if name in ("IntArrayRef", "IntList"):
            return _plain("int64_t")._replace(is_container=True)
        if name in self.aliases.parameters or not lexer.is_name(name):
            return UNKNOWN
        if name not in self._types:
            self._types[name] = _plain(KNOWN_ALIASES.get(name, name))  # ends a cycle of aliases
            own = [tuple(each.split()) for _, each in self.aliases.definitions.get(name, ())]
            outside = [] if own else self.scopes.aliases(name)
            if meanings := own or [() if x.is_generic else x.type for x in outside]:
                self._links += 1
                limits.require_within(self._links, limits.OPERAND_NESTING, "aliases of aliases")
                self._types[name] = _agreed(map(self.of_type, meanings))
                self._links -= 1
        return self._types[name]

    def of(self, tokens: Sequence[str], at: int) -> Operand:
        tokens = [token for token in tokens if token != "template"]
        if not tokens or len(tokens) > LONGEST_OPERAND or self._depth > limits.OPERAND_NESTING:
            return UNKNOWN
        self._depth += 1
        split = split_operator(tokens)
        found = self._of_unary(tokens, at) if split is None else self._of_binary(tokens, split, at)
        self._depth -= 1
        return found

    def _of_binary(self, tokens: list[str], split: int, at: int) -> Operand:
        sign, first, second = tokens[split], tokens[:split], tokens[split + 1 :]
        if sign == "?":
            colon = second.index(":") if ":" in second else 0
            first, second = second[:colon], second[colon + 1 :]
        elif sign in SIGNS[0] or sign in SIGNS[3]:
            return _plain("int")
        left = self.of(first, at)
        if sign in ("<<", ">>"):
            return left._replace(is_cut=left.is_cut or sign == ">>")
        right = self.of(second, at)
        if left.depth or right.depth:
            is_offset = sign in ("+", "-") and not right.depth
            return left if is_offset else UNKNOWN
        if left.is_container or right.is_container:
            return UNKNOWN
        whole = [each.is_wide and not each.is_cut for each in (left, right)]
        is_whole = {"&": all(whole), "%": all(whole), "/": whole[0]}.get(sign, any(whole))
        return Operand(left.names | right.names, is_cut=not is_whole)

    def _of_unary(self, tokens: list[str], at: int) -> Operand:
        if tokens[0] in ("&", "*"):
            inner = self.of(tokens[1:], at)
            depth = inner.depth + (1 if tokens[0] == "&" else -1)
            return inner._replace(depth=depth) if depth >= 0 and not inner.is_container else UNKNOWN
        if tokens[0] in ("-", "+", "~"):
            return self.of(tokens[1:], at)
        if tokens[0] == "(" and (closed := lexer.closing(tokens, 0)):
            inside, rest = tokens[1:closed], tokens[closed + 1 :]
            if not rest:
                return self.of(inside, at)
            if rest[0] not in (*JOINS, "["):
                return self.of_type(inside)
        return self._of_postfix(tokens, at) if leading_operand(tokens) == tokens else UNKNOWN

    def _of_postfix(self, tokens: list[str], at: int) -> Operand:
        if tokens[0][0].isdigit():
            return _of_literal(tokens[0]) if len(tokens) == 1 else UNKNOWN
        opening = _opening(tokens)
        if tokens[-1] == "]":
            whole = self.of(tokens[:opening], at)
            if whole.is_container:
                return Operand(whole.names)
            return whole._replace(depth=whole.depth - 1) if whole.depth else UNKNOWN
        if tokens[-1] in (")", "}"):
            return self._of_call(tokens[:opening], tokens[opening + 1 : -1], at)
        if len(tokens) == 1 and (declared := self.scopes.variables.declaration(tokens[0], at)):
            end, written = declared
            if "auto" not in written:
                return self.of_type(written)
            return self.of(self.initialiser(end), end - len(tokens[0]))
        return _agreed(self._of_typed(x, "variable") for x in self.meant_by(tokens, at))

    def _of_typed(self, typed: Typed, kind: str) -> Operand:
        found = self.of_type(typed.type) if typed.kind == kind else UNKNOWN
        # A template's own parameter may be named like an alias elsewhere.
        is_sure = not typed.is_generic or not INTEGERS.union(INTEGER_WORDS).isdisjoint(typed.type)
        return found if is_sure else UNKNOWN

    def _of_call(self, callee: list[str], inside: list[str], at: int) -> Operand:
        arguments = lexer.split_commas(inside, templates=False) if "<" not in inside else []
        if callee[-1:] in ([">"], [">>"]) and "<" in callee:
            opening = len(callee) - 1 - callee[::-1].index("<")
            name, written = callee[opening - 1], self.of_type(callee[opening + 1 : -1])
            if name not in TEMPLATES or not written.names:
                return UNKNOWN
            return written._replace(depth=written.depth + (name in TENSOR_POINTERS))
        if not callee or not lexer.is_name(callee[-1]):
            return UNKNOWN
        if callee[-2:-1] in (["."], ["->"]):
            if (found := self._of_method(self.of(callee[:-2], at), callee[-1])).names:
                return found
        elif built_in := self._of_built_in(callee, arguments, at):
            return built_in
        return _agreed(self._of_typed(x, "function") for x in self.meant_by(callee, at))

    def _of_built_in(
        self, callee: list[str], arguments: list[list[str]], at: int
    ) -> Operand | None:
        name = callee[-1]
        if name in ("sizeof", "strlen"):
            return _plain("size_t")
        if name in ("INT64_C", "UINT64_C"):
            return _plain(f"{name[:-2].lower()}_t")
        if name in CHOOSERS[:3] and callee[0] == "std" and arguments:
            found = [self.of(each, at) for each in arguments]
            is_cut = name != "max" and any(
                x.is_cut or len(y) == 1 for x, y in zip(found, arguments, strict=True)
            )
            return Operand(frozenset().union(*(x.names for x in found)), is_cut=is_cut)
        written = self.of_type(callee) if len(callee) <= 3 else UNKNOWN
        return written if written.is_a(INTEGERS | FLOATS) else None

    def _of_method(self, receiver: Operand, name: str) -> Operand:
        if receiver.is_container:
            results = {
                "data": Operand(receiver.names, 1),
                "size": _plain("size_t"),
                "vec": receiver,
            }
            results |= dict.fromkeys(("front", "back", "at"), Operand(receiver.names))
            return results.get(name, UNKNOWN)
        if receiver.depth == 1 and name == "get":
            return receiver
        if receiver.names.isdisjoint(("Tensor", "TensorBase")):
            return UNKNOWN
        if name in ("sizes", "strides"):
            return self._of_name("IntArrayRef")
        return _plain("int64_t") if name in TENSOR_NUMBERS else UNKNOWN

    def meant_by(self, tokens: Sequence[str], at: int) -> list[Typed]:
        """The declarations of the function or member that a postfix expression ends in."""
        name, join = tokens[-1], "".join(tokens[-2:-1])
        if not lexer.is_name(name) or (join == "::" and tokens[0] == "std"):
            return []
        if not join:
            is_local = self.scopes.names.function_at(at) and self._is_local(name, at)
            return [] if is_local else self.scopes.unqualified(name, at)
        if join == "::":
            qualifier = "".join(tokens[-3:-2])
            free = [x for x in self.scopes.free(name) if qualifier in ("", *x.scope)]
            return free or self.scopes.members(qualifier, name)
        owners = self.of(tokens[:-2], at).names
        owner = self.scopes.class_at(at) if tokens[-3:-2] == ["this"] else min(owners, default=None)
        return self.scopes.members(owner, name) if owner and len(owners) < 2 else []

    def _is_local(self, name: str, at: int) -> bool:
        declared, function = (
            self.scopes.variables.declaration(name, at),
            self.scopes.names.function_at(at),
        )
        is_own_name = declared is not None and self.source.code.startswith("(", declared[0])
        return bool(declared and function and declared[0] > function.offset and not is_own_name)

    def parameter(self, function: Typed, index: int) -> Operand:
        written = declarators.parameter_type(function.parameters[index])
        if "[" in written:
            written = (*declarators.parameter_type(written[: written.index("[")]), "*")
        return self._of_typed(function._replace(type=written), "function")

    def initialiser(self, start: int) -> list[str]:
        """The tokens after the `=` at `start`, or in the braces there, up to a comma."""
        code = self.source.masked[start : start + 8 * LONGEST_OPERAND]
        tokens = lexer.tokenize(code.partition(";")[0])
        if tokens[:1] == ["{"]:
            return tokens[1 : lexer.closing(tokens, 0) or 0]
        end = 1
        while end < len(tokens) and tokens[end] not in (",", ")", "}"):
            end = (
                (lexer.closing(tokens, end) or len(tokens)) + 1 if _opens(tokens, end) else end + 1
            )
        return tokens[1:end] if tokens[:1] == ["="] else []

    def is_tensor_memory(self, tokens: Sequence[str]) -> bool:
        """Whether it is an untyped `t.data_ptr()`, whose `long` elements have 64 bits."""
        ends_in_call = len(tokens) > 4 and list(tokens[-2:]) == ["(", ")"]
        return self.has_tensors and ends_in_call and tokens[-3] in TENSOR_POINTERS


def _opening(tokens: Sequence[str]) -> int:
    """The index of the bracket that the last token closes."""
    depth = 0
    for index in reversed(range(len(tokens))):
        depth += (tokens[index] in (")", "]", "}")) - (tokens[index] in lexer.BRACKETS)
        if not depth:
            return index
    return 0


def _of_literal(token: str) -> Operand:
    match = NUMBER.fullmatch(token.replace("'", ""))
    if not match:
        return _plain("double")
    suffix = match[2].lower()
    # The compiler widens a literal that its suffix cannot hold.
    if (number(token) or 0) >= 1 << 31 + ("u" in suffix) and "ll" not in suffix:
        return UNKNOWN
    words = ["unsigned"] * ("u" in suffix) + ["long"] * suffix.count("l")
    return _plain(type_spelling(words or ["int"]))._replace(is_cut=True)

"""Symbol names as a C++ programmer reads them."""

import functools
import re

from builddoctor.model.lazy_regex import lazy

LONGEST_NAME = 8192
BRACKETS = lazy(r"operator\s*(?:\(\)|<=>|<<=?|>>=?|->\*?|[<>]=?)|[<>()]")
SPECIAL = lazy(r"^(?:vtable|VTT|typeinfo name|typeinfo|guard variable|.*thunk) (?:for|to) ")

# MSVC writes a function that returns a function pointer inside the pointer's own brackets.
RETURNS_POINTER = lazy(r"^.*?\(__\w+ \* ?(?=__\w+ )")
ABBREVIATIONS = (
    (
        lazy(r"\b(?:class|struct|enum|public:|protected:|private:|__cdecl) |__(?:1|ndk1|cxx11)::"),
        "",
    ),
    (lazy(r"basic_string<char, std::char_traits<char>, std::allocator<char> ?>"), "string"),
    (lazy(r", std::allocator<[^<>]*> ?"), ""),
)


def is_mangled(symbol: str) -> bool:
    return symbol.startswith(("_Z", "?"))


@functools.lru_cache(maxsize=4096)
def demangle(symbol: str) -> str:
    """The symbol itself where it is plain C or cannot be read."""
    import pycxxfilt

    if not is_mangled(symbol) or len(symbol) > LONGEST_NAME:
        return symbol
    try:
        return pycxxfilt.demangle(symbol) or symbol
    except ValueError:
        return symbol


def readable(symbol: str) -> str:
    """Demangled, with the standard library's types as people write them."""
    text = demangle(symbol)
    for pattern, short in ABBREVIATIONS:
        text = pattern.sub(short, text)
    return text


def qualified_name(symbol: str) -> str:
    """A symbol's name alone, as in `at::TensorBase::data_ptr`."""
    text = re.sub(r"\[abi:\w+\]", "", SPECIAL.sub("", RETURNS_POINTER.sub("", demangle(symbol))))
    outside, depth, start = [], 0, 0
    for match in BRACKETS.finditer(text):
        if match[0] in "<(":
            if not depth:
                outside.append(text[start : match.start()])
                if match[0] == "(":
                    start = len(text)
                    break
            depth += 1
        elif match[0] in ">)":
            depth, start = max(depth - 1, 0), match.end()
    if not depth:
        outside.append(text[start:])
    head, operator, tail = "".join(outside).partition("operator")
    if operator and not tail[:1].isidentifier():
        return head.rpartition(" ")[2].lstrip("*&") + operator + tail.rstrip()
    return (head + operator + tail).rstrip().rpartition(" ")[2].lstrip("*&")

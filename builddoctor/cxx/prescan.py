"""What every file gives up without being tokenized: its includes and its short macros.

Directives in block comments and dead branches are among them. Rules use these to choose the few
files to read properly, never as evidence.
"""

from __future__ import annotations

from builddoctor.model.lazy_regex import lazy

INCLUDE = lazy(rb'\n[ \t]*+#[ \t]*+include[ \t]*+([<"][^>"\n]{1,300}+(?=[>"])|[A-Z_])')
SHORT_DEFINITION = lazy(rb"define[ \t]++(\w++(?:\([\w ,.]*+\))?+(?:[^\n\\]|\\\n){0,160}+)")
WORD = lazy(rb"[A-Za-z_]\w*+")


def includes(data: bytes) -> str:
    """One a line, each with its opening `<` or `"`. A bare letter is an include of a macro."""
    return b"\n".join(INCLUDE.findall(b"\n" + data)).decode(errors="replace")


def macro_words(data: bytes) -> str:
    """The names of its macros, and the words that their bodies start with."""
    definitions = SHORT_DEFINITION.findall(data) if b"define" in data else []
    return b" ".join(set(WORD.findall(b" ".join(definitions)))).decode() if definitions else ""

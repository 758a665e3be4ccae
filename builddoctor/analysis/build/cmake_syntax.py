"""A CMake file as commands, with the commands of each block inside its opening one."""

from typing import NamedTuple

from builddoctor.model import limits
from builddoctor.model.lazy_regex import lazy

TOKEN = lazy(
    r"""(?sx)
    \#\[(=*+)\[.*?(?:\]\1\]|\Z) | \#[^\n]*+
    | \[(=*+)\[.*?(?:\]\2\]|\Z)
    | (?P<word>(?:"(?:[^"\\]++|\\.)*+"?|[^\s()\#"\\]++|\\.)++|[()])
    """
)
BLOCKS = ("if", "foreach", "while", "function", "macro")


class Command(NamedTuple):
    name: str
    arguments: list[str]
    body: list["Command"]


def commands(text: str) -> list[Command]:
    blocks: list[list[Command]] = [[]]
    name, arguments, depth = "", list[str](), 0
    for word in filter(None, (match["word"] for match in TOKEN.finditer(text))):
        depth = max(depth + {"(": 1, ")": -1}.get(word, 0), 0)
        if depth and word not in "()":
            arguments.append(word.replace('"', ""))
        elif not depth and word != ")":
            name = word.lower()
        elif not depth:
            if name.removeprefix("end") in BLOCKS and name not in BLOCKS:
                blocks = blocks[:-1] or blocks
            else:
                blocks[-1].append(Command(name, arguments, []))
                blocks += [blocks[-1][-1].body] if name in BLOCKS else []
                limits.require_within(len(blocks), limits.BUILD_NESTING, "nested CMake blocks")
            name, arguments = "", []
    return blocks[0]

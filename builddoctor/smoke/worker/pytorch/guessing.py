"""Invent arguments from a schema, and search for some that the op accepts."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator
from typing import Any

import torch

from ..messages import Choice, Guess, Sample
from ..protocol import NotExercisedError, RefusedError, handles
from .calls import THE_DEVICE, Call, Input, find_op

MOST_TRIES = 600
# Unequal sides come first, because they show a transposed result.
SHAPES = ((4, 6), (4, 4), (64,), (4,), (2, 4, 4), (2, 4, 4, 4), (3, 4, 4), (4, 5), (1,))
DTYPES = ("float32", "int64", "uint8", "int32", "int8", "float64", "float16", "bool", "complex64")
TENSORS = [(shape, dtype) for dtype in DTYPES for shape in SHAPES]
OMITTED = "<default>"
PATH = re.compile(r"path|file|dir(?:ectory)?$|folder|ur[il]$", re.IGNORECASE)
ADDRESS = re.compile(r"(?:^|_)(?:ptrs?|pointers?|addr|address|handles?|fd|fa|comm|stream|pid)$")
INDEX = re.compile(r"ind(?:ex|ices)|idx|offsets|lengths|(?:^|_)ids$|permute|target|label")
WORDS = {"reduce": ["sum", "mean"], "reduction": ["sum", "mean"], "approximate": ["none"]}
OUT = re.compile(r"(?:out|output|result)(?:_?\d+|s)?$")
# Far more than any guessed call produces, so that an overrun stays in memory that is ours.
OUT_BUFFER = 1 << 14
PLAIN: dict[str, list[Any]] = {
    "float": [0.5, 1.0],
    "number": [2, 0.5],
    "complex": [1j],
    "bool": [False, True],
    "ScalarType": [torch.float32, torch.int64],
    "Layout": [torch.strided],
    "MemoryFormat": [torch.contiguous_format],
    "Device": [THE_DEVICE],
}


def is_out(argument: Any) -> bool:
    written = argument.alias_info and argument.alias_info.is_write
    return bool(written and (argument.kwarg_only or OUT.match(argument.name)))


def takes_path(schema: Any) -> bool:
    return any("str" in str(item.type) and PATH.search(item.name) for item in schema.arguments)


def padded(shape: tuple[int, ...], dtype: str, fill: int = 0) -> Input:
    """The start of a larger buffer."""
    count = math.prod(shape)
    buffer = Input.of(f"torch.full([{max(OUT_BUFFER, 4 * count)}], {fill}, dtype=torch.{dtype})")
    return buffer._replace(layout=f"{{}}[:{count}].view({list(shape)})")


def _tensor(shape: tuple[int, ...], dtype: str, position: int) -> Input:
    start = 1 + 100 * position
    numbers = f"torch.arange({start}, {start + math.prod(shape)})"
    if dtype == "bool":
        source = f"({numbers} % 3 > 0)"
    elif "int" in dtype:
        source = f"({numbers} * 7 // 3 % {min(shape)})"
    else:
        source = f"{numbers}.mul(1.7).sin()"
    if len(shape) > 1:
        source += f".reshape{shape}"
    plain = dtype in ("float32", "int64", "bool")
    return Input.of(source if plain else f"{source}.to(torch.{dtype})")


def _integers(name: str) -> list[int]:
    if ADDRESS.search(name):
        return []
    if re.search(r"dims?$|^ax[ie]s|pad|offset|start|device", name):
        return [0, 1]
    # Never 0, which is so often a divisor.
    return [1, 2] if re.search(r"stride|dilation|group|step", name) else [2, 1, 4]


def _values(kind: str, argument: Any, position: int) -> list[Any]:
    """Candidates for a type as a schema spells it, the likeliest first."""
    if inner := re.fullmatch(r"Optional\[(.*)\]", kind):
        return [*_values(inner[1], argument, position), None]
    if inner := re.fullmatch(r"List\[(.*)\]", kind):
        first, second = (_values(inner[1], argument, position + step) for step in (0, 7))
        if "Tensor" in kind:
            return [list(pair) for pair in zip(first, second)]
        lengths = [argument.N] if argument.N else [1, 2] if first[:1] == [0] else [2, 1, 4]
        return [[value] * length for length in lengths for value in first]
    if kind == "Tensor":
        if is_out(argument):
            return [padded(shape, dtype) for shape, dtype in TENSORS]
        return [_tensor(shape, dtype, position) for shape, dtype in TENSORS]
    if kind in ("int", "SymInt"):
        return list(_integers(argument.name))
    # Any other string might be taken for a path.
    return list(WORDS.get(argument.name, []) if kind == "str" else PLAIN.get(kind, []))


class Space:
    """Every call that may be guessed for an op. A choice is an index for each argument."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.arguments = find_op(name)._schema.arguments
        if takes_path(find_op(name)._schema):
            raise NotExercisedError("a file path is never invented")
        self.candidates = []
        for position, argument in enumerate(self.arguments):
            values = _values(str(argument.real_type), argument, position)
            if argument.has_default_value():
                values = [OMITTED]
            if not values:
                raise NotExercisedError(f"nothing can be guessed for `{argument.name}`")
            self.candidates.append(values)

    def call(self, choice: Choice) -> Call:
        chosen = zip(self.arguments, self.candidates, choice)
        values = {argument.name: options[index] for argument, options, index in chosen}
        return Call(self.name, {name: item for name, item in values.items() if item is not OMITTED})

    def uniform(self) -> Iterator[Choice]:
        """Choices in which all tensors have one shape, and one dtype unless a name hints."""
        for shape, dtype in TENSORS:
            choice = []
            for argument, options in zip(self.arguments, self.candidates):
                hint = "int64" if INDEX.search(argument.name) else dtype
                hint = "bool" if "mask" in argument.name else hint
                varies = len(options) >= len(TENSORS)
                choice.append(TENSORS.index((shape, hint)) if varies else 0)
            yield tuple(choice)

    def neighbours(self, choice: Choice) -> Iterator[Choice]:
        for position, options in enumerate(self.candidates):
            for index in range(len(options)):
                if len(options) >= len(TENSORS) and index < len(TENSORS) > choice[position]:
                    pairs = zip(TENSORS[index], TENSORS[choice[position]])
                    if all(ours != theirs for ours, theirs in pairs):
                        continue  # change a tensor's shape or its dtype, not both
                yield (*choice[:position], index, *choice[position + 1 :])


@functools.lru_cache(maxsize=2)
def space_of(op: str) -> Space:
    return Space(op)


@handles(Guess)
def search(request: Guess) -> Sample:
    """Try uniform choices, then change one argument at a time, following each new complaint."""
    space, tried = space_of(request.op), set(request.avoid)
    complaints: dict[str, str] = {}
    leads: list[Iterator[Choice]] = []

    def choices() -> Iterator[Choice]:
        yield from space.uniform()
        leads.reverse()
        while leads and len(tried) < MOST_TRIES:
            if (choice := next(leads[-1], None)) is None:
                leads.pop()
            else:
                yield choice

    for choice in choices():
        if choice in tried:
            continue
        tried.add(choice)
        try:
            space.call(choice).run(request.device, choice=choice)
        except RefusedError as refusal:
            complaint = re.sub(r"\d+| (?:got|found) .*", "", str(refusal))
            if complaint not in complaints:
                complaints[complaint] = str(refusal)
                leads.append(space.neighbours(choice))
        else:
            return Sample(request.op, request.device, choice=choice)
    raise NotExercisedError(next(iter(complaints.values()), "each one crashes"))

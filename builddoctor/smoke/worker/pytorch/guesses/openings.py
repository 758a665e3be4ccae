"""The first guesses for an op: arguments that fit each other, as far as their names tell how.

All are built on one number of rows, so that indices are in range, lengths add up to it and offsets
end at it.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...messages import Array, Choice, Constant, Sample
from ...protocol import NotExercisedError
from ..calls import THE_DEVICE, find_op
from ..schemas import ADDRESS, is_out
from .values import DEFAULT, OUT_FILL, call_of

ROWS = 4
INDEX_DTYPES = ("int64", "int32")
# With so few arguments, the openings are soon tried.
LEAST_TO_BORROW = 3
# Unequal sides come first, because they show a transposed result.
SHAPES = (
    (4, 6),
    (4,),
    (4, 4),
    (4, 4, 4),
    (4, 4, 4, 4),
    (16,),
    (64,),
    (4, 16),
    (1,),
    (1, 4, 4, 4),
    (),
)
DTYPES = ("float32", "int64", "uint8", "int32", "float16", "int8", "float64", "bool", "complex64")
# By a tensor's name: its pattern, its shape, and its dtype unless that is the one for indices.
ROLES = (
    (r"offsets|(?:put|dim)_offset|offset_dim|cumsum|ptr$|csr|cu_seq", "offsets", (ROWS + 1,), ""),
    (r"lengths|_lens|sizes|counts|^num_|rows|columns", "ones", (ROWS,), ""),
    (r"ind(?:ex|ices)$|indices_|idx|(?:^|_)ids$|perm|target|label|order", "order", (ROWS,), ""),
    (r"placements|_tys$|argmax|mapping|zero_points?$|^batch", "zeros", (ROWS,), ""),
    (r"mask", "mask", None, "bool"),
    (r"rois", "boxes", (ROWS, 5), "float32"),
    (r"boxes|dets", "boxes", (ROWS, 4), "float32"),
    (r"(?:^|_)(?:rate|lr|alpha|beta|eps)(?:_|$)", "positive", (1,), "float32"),
    (r"scales?$|scores|^bias$", "positive", (ROWS,), "float32"),
)
# By an integer's name, its likeliest values. 0 is so often a divisor that it needs a reason.
INTEGERS = (
    (r"stride|dilation|groups|step|batch", (1, 2)),
    (r"dims?$|^ax[ie]s|pad|offset|start|device|mode$|type$|blank|min$|zero_point", (0, 1)),
    (r"total|max|num_|size$|rows|columns|channels|bit|^[A-Z]$", (ROWS, 2, 1, 8)),
    (r"", (2, 1, ROWS, 8)),
)
WORDS = {"reduce": ("sum", "mean"), "reduction": ("sum", "mean"), "approximate": ("none",)}
PLAIN: dict[str, tuple[Any, ...]] = {
    "float": (0.5, 1.0),
    "number": (2, 0.5),
    "complex": (Constant("1j"),),
    "bool": (False, True),
    "ScalarType": tuple(Constant(f"torch.{name}") for name in DTYPES),
    "Layout": (Constant("torch.strided"),),
    "MemoryFormat": (Constant("torch.contiguous_format"),),
    "Device": (THE_DEVICE,),
}


class Theme(NamedTuple):
    """What the tensors of one guess share. Without `indices`, their names are not heeded."""

    shape: tuple[int, ...]
    dtype: str
    indices: str | None
    # Indices are all 0, which any table has, and all else is of one dtype.
    is_timid: bool = False


def fill_for(dtype: str) -> str:
    return "mask" if dtype == "bool" else "order" if "int" in dtype else "wave"


def _array(argument: Any, theme: Theme) -> Array:
    if is_out(argument):
        return Array(theme.shape, theme.dtype, OUT_FILL)
    for pattern, fill, shape, dtype in ROLES if theme.indices else ():
        if re.search(pattern, argument.name):
            fill = "zeros" if theme.is_timid and fill == "order" else fill
            dtype = theme.dtype if theme.is_timid and dtype == "float32" else dtype
            return Array(shape or theme.shape, dtype or str(theme.indices), fill)
    return Array(theme.shape, theme.dtype, fill_for(theme.dtype))


def candidates(kind: str, argument: Any, theme: Theme) -> tuple[Any, ...]:
    """Values for a type as a schema spells it, the likeliest first."""
    if inner := re.fullmatch(r"Optional\[(.*)\]", kind):
        return (*candidates(inner[1], argument, theme), None)
    if inner := re.fullmatch(r"List\[(.*)\]", kind):
        items = candidates(inner[1], argument, theme)
        is_single = items[:1] == (0,) or "offsets" in argument.name
        lengths = (argument.N,) if argument.N else (1, 2) if is_single else (2, 1, ROWS, 3)
        rising = [(0, 1), (0, ROWS)] if items[:1] == (0,) and not argument.N else []
        return (*((item,) * length for length in lengths for item in items), *rising)
    if kind == "Tensor":
        return (_array(argument, theme),)
    if kind in ("int", "SymInt"):
        values = next(row for pattern, row in INTEGERS if re.search(pattern, argument.name))
        return () if ADDRESS.search(argument.name) else values
    # No file has an empty name.
    return WORDS.get(argument.name, ("",)) if kind == "str" else PLAIN.get(kind, ())


def _first(argument: Any, theme: Theme) -> Any:
    if argument.has_default_value():
        return DEFAULT
    if not (values := candidates(str(argument.real_type), argument, theme)):
        raise NotExercisedError(f"nothing can be guessed for `{argument.name}`")
    return values[0]


def is_free_data(schema: Any) -> bool:
    """Whether no argument's name suggests that it must fit the others."""
    patterns = "|".join(pattern for pattern, _, _, dtype in ROLES if not dtype)
    return not any(re.search(patterns, item.name) for item in schema.arguments)


def borrowed(schema: Any, relatives: Sequence[Sample]) -> Iterator[Choice]:
    """Arguments that a similar op has accepted under the same names; or its output, to decode."""
    themes = [
        Theme(shape, "float32", kind) for shape in ((64,), SHAPES[0]) for kind in INDEX_DTYPES
    ]
    kinds = [(item.name, str(item.real_type)) for item in schema.arguments]
    for relative in relatives:
        theirs = find_op(relative.op)._schema
        pairs = zip(theirs.arguments, relative.choice)
        known = {(x.name, str(x.real_type)): value for x, value in pairs if value != DEFAULT}
        for theme in themes:
            rest = [_first(item, theme) for item in schema.arguments]
            if known.keys() & kinds and len(kinds) > LEAST_TO_BORROW:
                yield tuple(map(known.get, kinds, rest))
            if [str(x.type) for x in theirs.returns] == ["Tensor"] == [x for _, x in kinds[:1]]:
                yield Constant(call_of(relative.op, relative.choice).expression()), *rest[1:]


def openings(schema: Any) -> Iterator[Choice]:
    styles = (("int64", False), ("int32", False), ("int64", True), (None, False))
    themes = [
        Theme(shape, dtype, *style)
        for dtype, style, shape in itertools.product(DTYPES, styles, SHAPES)
        if dtype in DTYPES[:4] or (style in (styles[0], styles[-1]) and shape in SHAPES[:2])
    ]
    seen = set()
    for theme in themes:
        if (choice := tuple(_first(item, theme) for item in schema.arguments)) not in seen:
            seen.add(choice)
            yield choice

"""The guesses that are one step from a refused one. The refusal often says which step to take."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ...messages import Array, Choice, Constant
from .openings import DTYPES, ROWS, SHAPES, Theme, candidates, fill_for
from .values import DEFAULT, OUT_FILL

# As torch's messages, and C++ conditions that they quote, spell dtypes.
DTYPE_WORDS = {
    "float32": r"k?Float|float(?:32)?(?:_t)?|floating",
    "float64": r"k?Double|double|float64",
    "float16": r"k?Half|half|float16|fp16",
    "bfloat16": r"k?BFloat16|bfloat16|bf16",
    "int64": r"k?Long|long|int64(?:_t)?",
    "int32": r"k?Int|int|int32(?:_t)?",
    "int16": r"k?Short|int16(?:_t)?",
    "int8": r"k?Char|int8(?:_t)?",
    "uint8": r"k?Byte|uint8(?:_t)?",
    "bool": r"k?Bool|bool",
    "float8_e4m3fn": r"k?Float8_e4m3fn|float8_e4m3fn",
}
SOURCE_LINE = re.compile(r'"?[\w./-]+\.(?:cpp|cc|cu|h|py)"?(?::|, line )\d+')
FOUND = re.compile(r"\b(?:found|got|implemented for|[Uu]nsupported)\b.*")
SHAPE = re.compile(r"[(\[](\d\d?(?:, \d\d?)+)[)\]]")
RANK_ALONE = re.compile(r"\d[- ]?(?:dim|[dD]\b)|dim\(\)|ndim")
LARGEST_SIDE, HIGHEST_RANK, MOST_ELEMENTS = 256, 5, 1 << 11
Change = Callable[[Array], Array]
# A tensor of a guess, and what gives the guess with that tensor changed.
Target = tuple[Array, Callable[[Change], Choice]]


def _arrays(value: Any) -> list[Array]:
    if isinstance(value, tuple):
        return [array for item in value for array in _arrays(item)]
    return [value] if isinstance(value, Array) else []


def _mapped(value: Any, change: Change) -> Any:
    if isinstance(value, tuple):
        return tuple(_mapped(item, change) for item in value)
    return change(value) if isinstance(value, Array) else value


def _with(choice: Choice, position: int, value: Any) -> Choice:
    return (*choice[:position], value, *choice[position + 1 :])


def _as(dtype: str) -> Change:
    def change(array: Array) -> Array:
        keeps_fill = array.fill == OUT_FILL or fill_for(dtype) == fill_for(array.dtype)
        return Array(array.shape, dtype, array.fill if keeps_fill else fill_for(dtype))

    return change


def _shaped(shape: Sequence[int]) -> Change:
    fits = math.prod(shape) <= MOST_ELEMENTS
    return lambda array: replace(array, shape=tuple(shape)) if fits else array


def _filled(fill: str) -> Change:
    return lambda array: array if array.fill == OUT_FILL else replace(array, fill=fill)


def _resized(shape: tuple[int, ...], sides: Sequence[int]) -> Iterator[Change]:
    for side in sides:
        yield from (_shaped((*shape[:at], side, *shape[at + 1 :])) for at in range(len(shape)))


def _ranked(shape: tuple[int, ...], rank: int) -> Iterator[Change]:
    yield _shaped((*shape, *[ROWS] * rank)[:rank])
    if rank == 1:
        yield _shaped([math.prod(shape)])
    if rank > len(shape):
        ones = (1,) * (rank - len(shape))
        yield from (_shaped((*ones, *shape)), _shaped((*shape, *ones)))


class Moves:
    """The ways on from one refused guess."""

    def __init__(self, arguments: Sequence[Any], choice: Choice, refusal: str) -> None:
        self.arguments, self.choice, self.refusal = arguments, choice, refusal
        # The tensor that it complains of has been identified.
        self.is_certain = False
        self.text = SOURCE_LINE.sub("", refusal.split(": ", 1)[-1])
        words = set(re.findall(r"\w+", self.text))
        named = [at for at, item in enumerate(arguments) if item.name in words]
        self.is_anonymous = not named
        self.suspects = named or [at for at, value in enumerate(choice) if value != DEFAULT]
        self.dtypes = [
            x for x, word in DTYPE_WORDS.items() if re.search(rf"\b(?:{word})\b", self.text)
        ]
        numbers = map(int, re.findall(r"(?<![\w.])\d{1,3}(?=[dD]?\b(?!\.\d))", self.text))
        self.numbers = [number for number in dict.fromkeys(numbers) if number <= LARGEST_SIDE]
        self.is_about_rank = bool(re.search(r"dim|rank|\d-?[dD]\b|unpack", self.text))

    def _each(self, position: int, changes: Iterable[Change]) -> Iterator[Choice]:
        value = self.choice[position]
        return (_with(self.choice, position, _mapped(value, change)) for change in changes)

    def _tensors(self, position: int) -> Iterator[Target]:
        """An argument's tensors as one, then each of a list's alone, with the way to change it."""
        value = self.choice[position]
        if arrays := _arrays(value):
            yield arrays[0], lambda change: _with(self.choice, position, _mapped(value, change))
        for index, array in enumerate(value if len(arrays) > 1 and arrays == [*value] else ()):
            yield array, functools.partial(self._with_item, position, index)

    def _singly(self, position: int) -> list[Target]:
        targets = list(self._tensors(position))
        return targets[1:] or targets

    def _with_item(self, position: int, index: int, change: Change) -> Choice:
        items = self.choice[position]
        return _with(self.choice, position, _with(items, index, change(items[index])))

    def _all_like(self, model: Array, change: Change) -> Choice:
        """Change every tensor that has the dtype of one."""
        moved: Choice = _mapped(self.choice, lambda x: change(x) if x.dtype == model.dtype else x)
        return moved

    def _culprits(self, ask: Callable[[Choice], str]) -> list[Target]:
        """Give each tensor an odd dtype or rank in turn, and see whether the refusal echoes it."""
        is_about_dtype = self.dtypes and FOUND.search(self.text)
        if not (self.is_anonymous and (is_about_dtype or RANK_ALONE.search(self.text))):
            return []
        words, culprits = self.refusal.split(), []
        for array, apply in (x for at in self.suspects for x in self._singly(at)):
            if is_about_dtype and self._dtype_changes(array):
                echo = ask(apply(_as("int16")))
            elif not is_about_dtype and any(self._shape_changes(array.shape)):
                echo = ask(apply(_shaped((*array.shape, *[1] * 6)[:6])))
            else:
                continue
            theirs = echo.split()
            if len(theirs) == len(words) and sum(a != b for a, b in zip(words, theirs)) == 1:
                culprits.append((array, apply))
        return culprits

    def hinted(self, ask: Callable[[Choice], str]) -> Iterator[Choice]:
        """Try the dtypes, numbers and words of the refusal on the arguments that it is about."""
        culprits = self._culprits(ask)
        self.is_certain = bool(culprits)
        for array, apply in culprits or (x for at in self.suspects for x in self._tensors(at)):
            yield from map(apply, [*self._dtype_changes(array), *self._shape_changes(array.shape)])
            if not culprits:
                yield from (self._all_like(array, x) for x in self._dtype_changes(array))
        if "NaN" in self.text:
            positive = _filled("positive")
            yield _mapped(self.choice, lambda x: positive(x) if x.fill == "wave" else x)
        for at in () if culprits else self.suspects:
            value, kind = self.choice[at], str(self.arguments[at].real_type)
            if "ScalarType" in kind:
                yield from (_with(self.choice, at, Constant(f"torch.{x}")) for x in self.dtypes)
            elif "str" in kind and "List" not in kind:
                quoted = re.findall(r"""['"`](\w+)['"`]""", self.text)
                yield from (_with(self.choice, at, word) for word in quoted)
            elif type(value) is int and not self.dtypes:
                yield from (
                    _with(self.choice, at, number) for number in self.numbers if 0 < number <= 16
                )
            if isinstance(value, tuple) and value and not self.dtypes:
                lengths = (number for number in self.numbers if 0 < number <= 2 * ROWS)
                yield from (_with(self.choice, at, value[:1] * length) for length in lengths)

    def _dtype_changes(self, array: Array) -> list[Change]:
        """If the refusal names a dtype that some tensor has, it is that which must change."""
        present = {item.dtype for item in _arrays(self.choice)}.intersection(self.dtypes)
        wanted = [name for name in self.dtypes if name != array.dtype]
        if found := FOUND.search(self.text):
            blamed = {x for x in present if re.search(rf"\b(?:{DTYPE_WORDS[x]})\b", found[0])}
            if blamed and array.dtype not in blamed:
                return []
            wanted = wanted or [name for name in DTYPES[:4] if blamed and name != array.dtype]
        return list(map(_as, wanted))

    def _shape_changes(self, shape: tuple[int, ...]) -> Iterator[Change]:
        if self.dtypes and not self.is_about_rank:
            return
        if "to Scalar" in self.text:
            yield from [_shaped(())] * (math.prod(shape) in self.numbers)
            return
        # Which of its numbers is the rank that was found is not known, but one of them is.
        if (
            RANK_ALONE.search(self.text)
            and len(self.numbers) > 1
            and len(shape) not in self.numbers
        ):
            return
        for rank in (x for x in self.numbers if self.is_about_rank and x <= HIGHEST_RANK):
            yield from _ranked(shape, rank) if rank != len(shape) else ()
        for text in SHAPE.findall(self.text):
            last = tuple(map(int, text.split(",")))
            yield _shaped((*shape[: -len(last)], *last))
        if not RANK_ALONE.search(self.text):
            yield from _resized(shape, [x for x in self.numbers if x] or [1])

    def blind(self) -> Iterator[Choice]:
        """Change all lists, like dtypes or like integers together; or one argument in one way."""
        yield tuple(value[:1] if isinstance(value, tuple) else value for value in self.choice)
        for array in {item.dtype: item for item in _arrays(self.choice)}.values():
            yield from (self._all_like(array, _as(dtype)) for dtype in DTYPES[:4])
        for old in {value for value in self.choice if type(value) is int and value}:
            for new in (1, 2, ROWS):
                yield tuple(new if type(x) is int and x == old else x for x in self.choice)
        for at, (argument, value) in enumerate(zip(self.arguments, self.choice)):
            arrays = _arrays(value)
            model = arrays[0] if arrays else Array(SHAPES[0], DTYPES[0])
            if arrays:
                changes = [*map(_shaped, SHAPES), *_resized(model.shape, (0, 1, 2, 3, ROWS + 1, 8))]
                changes += map(_as, DTYPES[:5])
                rising = "offsets" if "int" in model.dtype else "positive"
                yield from self._each(at, [*changes, *map(_filled, ("zeros", "ones", rising))])
            if value != DEFAULT or at in self.suspects:
                theme = Theme(model.shape, model.dtype, "int64")
                others = candidates(str(argument.real_type), argument, theme)
                yield from (_with(self.choice, at, other) for other in others)

"""Turn a guess into a call."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch

from ...messages import Array, Choice, Constant
from ..calls import Call, Input, find_op, padded

DEFAULT = Constant("...")
# Code for `n` numbers. The last dimension has `width`, and the tensor is the call's `k`th.
FILLS = {
    # Without the square, any matrix of these would have rank 2.
    "wave": "torch.arange({k}1, {k}1 + {n}).square().sin()",
    "positive": "torch.arange({k}1, {k}1 + {n}).square().sin().mul(0.4).add(0.5)",
    # Each row is a permutation, so as indices they are in range and reach every place.
    "order": "torch.arange({n}).add({k}).flip(0).remainder({width})",
    "offsets": "torch.arange({n})",
    "ones": "torch.ones({n}, dtype=torch.int64)",
    "zeros": "torch.zeros({n}, dtype=torch.int64)",
    "mask": "torch.arange({n}).add({k}).remainder(3).gt(0)",
    # Each row rises from 0: an index of a batch or a first corner, and then a farther corner.
    "boxes": "torch.arange({n}).remainder({width}).mul(torch.arange({n}).cos() / 9 + 0.6)",
}
OUT_FILL = "out"


@functools.lru_cache(maxsize=1024)
def _input(array: Array, position: int) -> Input:
    if array.fill == OUT_FILL:
        return padded(array.shape, array.dtype)
    width = array.shape[-1] if array.shape else 1
    source = FILLS[array.fill].format(n=math.prod(array.shape), width=width, k=position + 1)
    if len(array.shape) != 1:
        source += f".reshape({list(array.shape)})"
    item = Input.of(source)
    is_right = item.value.dtype == getattr(torch, array.dtype)
    return item if is_right else Input.of(f"{source}.to(torch.{array.dtype})")


def _value(guess: Any, position: int) -> Any:
    if isinstance(guess, tuple):
        return [_value(item, position + 7 * index) for index, item in enumerate(guess)]
    if isinstance(guess, Array):
        return _input(guess, position)
    if not isinstance(guess, Constant):
        return guess
    item = Input.of(guess.code)
    return item if isinstance(item.value, torch.Tensor) else item.value


def call_of(op: str, choice: Choice) -> Call:
    pairs = enumerate(zip(find_op(op)._schema.arguments, choice))
    return Call(op, {x.name: _value(guess, at) for at, (x, guess) in pairs if guess != DEFAULT})

"""Run a call at other sizes: empty, odd, past one block of threads, and past 2^31 elements.

Larger inputs repeat the sample's rows. If each row of the outputs depends on that row alone, the
sample's result is then an exact reference.
"""

from __future__ import annotations

import math
from typing import Any

from ..messages import Journal, Variation
from ..outcomes import Compared, NotExercised, Outcome
from ..protocol import FaultError, NotExercisedError
from . import compare
from .calls import Call, Input, Result
from .reference_result import ReferenceResult, close_enough

AXES = {"first": 0, "last": -1}
# Odd, and past the 1,024 threads of a block. For work that may grow with its square.
PAST_A_BLOCK = 1031
# Past a 16-bit index, and enough for at::parallel_for to share it out.
MANY_ELEMENTS = 70_001
MOST_ELEMENTS = 1 << 22
PAST_32_BITS = 1 << 31
UNRELATED = NotExercised("its arguments may not fit each other at another size", is_moot=True)


def plan(call: Call) -> list[Variation]:
    ranks = [len(item.shape) for item in call.inputs]
    if not any(ranks):
        return []
    odd = [Variation("size", axis, "odd") for axis in list(AXES)[: max(ranks)]]
    return [*odd, *(Variation("size", "first", size) for size in ("large", "huge"))]


class Rows:
    """The slices of a call's tensors along one axis, in those that are as long as its first."""

    def __init__(self, call: Call, axis: int) -> None:
        self.call, self.axis = call, axis
        self.shapes = [item.shape for item in call.inputs if item.shape]
        self.count = self.shapes[0][axis] if self.shapes else 0
        self.tied = [item for item in call.inputs if self.holds(item.shape)]
        self.width = max((math.prod(x.shape) // max(self.count, 1) for x in self.tied), default=0)

    def holds(self, shape: Any) -> bool:
        return bool(len(shape)) and shape[self.axis] == self.count

    @property
    def is_free(self) -> bool:
        """Whether nothing else in the call is seen to depend on their number."""
        sizes = {self.count, *(math.prod(item.shape) for item in self.tied)}
        return bool(self.count and self.width) and sizes.isdisjoint(self.call.integers)

    @property
    def is_uniform(self) -> bool:
        """Whether all is data of one shape, so that the call is valid at any size."""
        return self.call.is_all_data and len(set(self.shapes)) == 1

    def gathered(self, order: str) -> Call:
        """`order` is code for the indices of the rows to take."""
        take = f"(lambda t: t.index_select({self.axis}, ({order}).to(t.device)))({{}})"
        return self.call.changed(
            lambda x: x._replace(layout=take.format(x.layout)) if self.holds(x.shape) else x
        )

    def difference(
        self, base: ReferenceResult, result: Result, order: str
    ) -> tuple[int, str] | None:
        """The first output that is not the sample's with its rows in that order, and how."""
        for index, (got, want) in enumerate(zip(result.outputs, base.outputs)):
            want = (
                want.index_select(self.axis, Input.of(order).value)
                if self.holds(want.shape)
                else want
            )
            if how := compare.difference(got, want, base.tolerance(want)):
                return index, how
        return None

    def are_independent(self, base: ReferenceResult) -> bool:
        """Try the first half of the rows alone, the second, and all twice over."""
        count, outputs = self.count, base.outputs
        if count < 2 or not (outputs and all(base.stable) and all(map(compare.is_dense, outputs))):
            return False
        if not any(self.holds(output.shape) for output in outputs):
            return False
        half = count // 2
        orders = (
            f"torch.arange({count}).flip(0) % {half}",
            f"torch.arange({count}) % {count - half} + {half}",
            f"torch.arange({2 * count}) // 2",
        )
        for order in orders:
            try:
                result = self.gathered(order).run(base.device, journal=Journal(preparing=True))
            except (NotExercisedError, FaultError):
                return False
            if self.difference(base, result, order):
                return False
        return True


def check_empty(base: ReferenceResult) -> Outcome:
    rows = Rows(base.call, 0)
    left = [item for item in base.call.inputs if not rows.holds(item.shape)]
    # Offsets or indices that stayed would point into nothing.
    if not rows.is_free or not all(compare.is_inexact(item.value) for item in left):
        return UNRELATED

    def emptied(item: Input) -> Input:
        # A copy, since a view would still point at memory.
        return (
            item._replace(layout=f"{item.layout}[:0].clone()") if rows.holds(item.shape) else item
        )

    base.call.changed(emptied).run(base.device)
    return NotExercised("it runs, but there is no result to compare with", ran=True)


def check(base: ReferenceResult, varied: Variation, memory: int, *, on_cpu: bool) -> Outcome:
    rows = Rows(base.call, AXES[varied.argument])
    if not rows.is_free or any(base.unwritten):
        return UNRELATED
    are_independent = rows.are_independent(base)
    if varied.value == "huge":
        return _check_huge(base, rows, memory) if are_independent else UNRELATED
    # A last axis may be a record, such as a point or a box, that the op takes on trust.
    if not (are_independent or (rows.is_uniform and rows.axis == 0)):
        return UNRELATED
    count = rows.count + 2 | 1
    if varied.value == "large":
        many = MANY_ELEMENTS // rows.width + 1 if are_independent else 0
        count = max(many, min(PAST_A_BLOCK, MOST_ELEMENTS // rows.width)) | 1
    if count <= rows.count:
        return NotExercised("its input is large already", is_moot=True)
    order = f"torch.arange({count}) % {rows.count}"
    larger = ReferenceResult(rows.gathered(order), base.device)
    shape = next(item.shape for item in larger.call.inputs if item.shape)
    when = f" when its input has shape {list(shape)}"
    larger.require_written(when)
    if not are_independent:
        if base.device == "cpu" or not on_cpu:
            return compare.outcome(*filter(compare.is_dense, larger.outputs))
        return ReferenceResult(larger.call, "cpu").require_same_on(larger, when)
    if found := rows.difference(base, larger.result, order):
        index, how = found
        repeat = f"want = want.index_select({rows.axis}, ({order}).to(want.device))\n"
        check = repeat * rows.holds(base.outputs[index].shape)
        check += close_enough(base.tolerance(base.outputs[index]))
        raise base.fault("result", f"is wrong{when}: {{}} {how}", index, larger.result, check)
    return Compared()


def _check_huge(base: ReferenceResult, rows: Rows, memory: int) -> Outcome:
    """Only the two ends and the middle are compared, since a copy of the whole would not fit."""
    repeats = PAST_32_BITS // (rows.count * rows.width) + 2
    tensors = [*(item.build("cpu") for item in rows.tied), *base.outputs]
    written = sum(not label.startswith("output") for label, _ in base.result.labels)
    needed = repeats * sum(
        x.nbytes for x in tensors[: len(tensors) - written] if rows.holds(x.shape)
    )
    if needed > memory:
        return NotExercised(f"it would take {needed >> 30} GiB, which are not free")
    tile = f"(lambda t: t.repeat({repeats}, *[1] * (t.dim() - 1)))({{}})"
    call = base.call.changed(
        lambda x: x._replace(layout=tile.format(x.layout)) if rows.holds(x.shape) else x
    )
    result = call.run(base.device)
    for index, (got, want) in enumerate(zip(result.outputs, base.outputs)):
        for block in (0, repeats // 2, repeats - 2, repeats - 1) if rows.holds(want.shape) else ():
            start, tolerance = block * rows.count, base.tolerance(want)
            if how := compare.difference(got[start : start + rows.count], want, tolerance):
                check = f"got = got[{start}:{start + rows.count}]\n{close_enough(tolerance)}"
                text = f"is wrong past 2^31 elements: from row {start:,} on, {{}} {how}"
                raise base.fault("result", text, index, result, check)
    return Compared()

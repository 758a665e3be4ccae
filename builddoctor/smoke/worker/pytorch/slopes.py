"""Finite differences: how an op's outputs follow one element of an input."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ..messages import Journal
from ..protocol import RefusedError
from . import compare
from .calls import Call

# A kernel may compute in single precision whatever its dtype, so the step is never finer than this.
STEP, ROUNDING = 2**-8, 2**-22
TOLERANCE = 0.02
HALVINGS = 16


class Slope(NamedTuple):
    """A derivative, the step that it was taken with, and how far off it may be."""

    value: float
    step: float
    error: float

    def admits(self, claimed: float, scale: float) -> bool:
        """`scale` is the size of the whole gradient, beside which a small error is none."""
        return abs(claimed - self.value) <= self.error + TOLERANCE * (abs(self.value) + scale)


class Perturbation:
    """A weighted sum of the `live` outputs, as a function of one element of one input."""

    def __init__(
        self,
        call: Call,
        device: str,
        pick: Callable[[dict[str, Any]], Any],
        element: int,
        live: list[int],
        weights: list[Any],
    ) -> None:
        self.call, self.device, self.pick, self.element = call, device, pick, element
        self.live, self.weights = live, torch.cat([compare.widen(x).flatten() for x in weights])
        values = compare.widen(pick(call.build("cpu"))).flatten()
        self.origin = float(values[element])
        self.unit = max(abs(self.origin), float(values.nan_to_num(0, 0, 0).abs().mean())) or 1.0

    def outputs_at(self, change: float) -> Any:
        """All NaN where the op refuses the value, or gives outputs of another size."""
        values = self.call.build(self.device)
        tensor = self.pick(values)
        index, rest = list[int](), self.element
        for side in reversed(tensor.shape):
            rest, at = divmod(rest, side)
            index.insert(0, at)
        tensor[tuple(index)] = self.origin + change
        try:
            outputs = self.call.run(self.device, values, Journal(preparing=True)).outputs
            joined = torch.cat([compare.widen(outputs[at]).flatten() for at in self.live])
        except RefusedError:
            joined = None
        fits = joined is not None and joined.shape == self.weights.shape
        return joined if fits else self.weights * math.nan

    def slope(self) -> Slope | None:
        """None at a kink or a jump, where four neighbouring differences disagree."""
        step = STEP * self.unit
        points = [self.outputs_at(step * count) for count in (-2, -1, 0, 1, 2)]
        moved = torch.stack([point != points[2] for point in points]).any(0)
        weights, points = self.weights[moved], [point[moved] for point in points]
        slopes = [float((b - a) @ weights) / step for a, b in zip(points, points[1:])]
        noise = 4 * ROUNDING * float((points[2] * weights).abs().sum()) / step
        value, spread = (slopes[1] + slopes[2]) / 2, max(slopes) - min(slopes)
        if not all(map(math.isfinite, slopes)) or spread > noise + 0.2 * abs(value):
            return None
        return Slope(value, step, noise + spread)

    def jumps(self) -> bool:
        """Whether a change in the outputs stays as large however closely it is hemmed in."""
        return any(self._jumps_within(span * self.unit) for span in (0.7, -0.7, 3.1, -3.1, 23.0))

    def _jumps_within(self, span: float) -> bool:
        ends = [(0.0, self.outputs_at(0)), (span, self.outputs_at(span))]
        changes = []
        for _ in range(HALVINGS):
            at = (ends[0][0] + ends[1][0]) / 2
            middle = at, self.outputs_at(at)
            sides = [float((outputs - middle[1]).abs().sum()) for _, outputs in ends]
            ends[sides[0] >= sides[1]] = middle
            changes.append(max(sides))
        moved = ends[0][1] != ends[1][1]
        noise = 64 * ROUNDING * float(ends[0][1][moved].abs().sum())
        return noise < changes[-1] and changes[-5] / 2 < changes[-1] < changes[-5] * 2

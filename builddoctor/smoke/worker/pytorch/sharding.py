"""Check a sharding rule: split the inputs, run each rank's part, and join the outputs.

Doing by hand what DTensor would do needs no second process, and works on every torch.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import torch

from ..messages import Journal, Variation
from ..outcomes import Outcome
from ..protocol import FaultError, NotExercisedError, send, summary
from . import compare, sharding_rules
from .calls import Call, Input, Result, find_op
from .reference_result import ReferenceResult, close_enough

# Each rank's part of `t`, such that neither rank alone holds the answer.
SOME = "(torch.arange(t.numel()).reshape(t.shape) % 3 // 2).to(t)"
PARTS = {
    "P(sum)": ("t * (2 + {})", "t * (-1 - {})"),
    "P(avg)": ("t * (3 + {})", "t * (-1 - {})"),
    "P(min)": ("t + {}", "t + (1 - {})"),
    "P(max)": ("t - {}", "t - (1 - {})"),
}
JOINS = {
    "R": "parts[1]",
    "P(sum)": "parts[0] + parts[1]",
    "P(avg)": "(parts[0] + parts[1]) / 2",
    "P(product)": "parts[0] * parts[1]",
    "P(min)": "torch.minimum(*parts)",
    "P(max)": "torch.maximum(*parts)",
}


def plan(call: Call) -> list[Variation]:
    values = {item.name: item.default_value for item in call.schema.arguments}
    values.update(call.build("cpu"))
    args = [values[item.name] for item in call.schema.arguments if not item.kwarg_only]
    kwargs = {item.name: values[item.name] for item in call.schema.arguments if item.kwarg_only}
    send(Journal())
    try:
        found = sharding_rules.strategies(find_op(call.name), args, kwargs)
    except Exception as error:
        raise NotExercisedError(f"the rule cannot be read: {summary(error)}") from error
    sharded = (sides for sides in found if set(sides[0] + sides[1]) != {"R"})
    return [Variation("sharding", "", spelt(*sides), *sides) for sides in sharded]


def spelt(inputs: Sequence[str], outputs: Sequence[str]) -> str:
    result = outputs[0] if len(outputs) == 1 else f"({', '.join(outputs)})"
    return f"{', '.join(inputs)} -> {result}"


def _sharded_dim(placement: str) -> int | None:
    match = re.fullmatch(r"S\((-?\d+)\)", placement)
    return int(match[1]) if match else None


def _part(item: Input, placement: str, rank: int) -> Input:
    if placement == "R":
        return item
    dim, shape = _sharded_dim(placement), item.shape
    if dim is not None and -len(shape) <= dim < len(shape) and shape[dim] > 1:
        return item._replace(layout=f"{item.layout}.chunk(2, {dim})[{rank}].contiguous()")
    if placement not in PARTS:
        raise NotExercisedError(f"an input of shape {list(shape)} cannot be made {placement}")
    part = PARTS[placement][rank].format(SOME)
    return item._replace(layout=f"(lambda t: {part})({item.layout})")


def _local_call(call: Call, placements: Sequence[str], rank: int) -> Call:
    if len(placements) != len(call.inputs):
        raise NotExercisedError("the rule does not give one placement for each tensor")
    remaining = iter(placements)
    order = [item.name for item in call.schema.arguments if item.name in call.arguments]
    ordered = Call(call.name, {name: call.arguments[name] for name in order})
    return ordered.changed(lambda item: _part(item, next(remaining), rank))


def _join(placement: str) -> str | None:
    dim = _sharded_dim(placement)
    return JOINS.get(placement) if dim is None else f"torch.cat(parts, {dim})"


def _difference(placement: str, join: str, parts: list[Any], want: Any, limit: float) -> str | None:
    try:
        joined = eval(join, {"torch": torch, "parts": parts})
    except (RuntimeError, IndexError):
        return f"cannot be joined from parts of shape {[list(part.shape) for part in parts]}"
    others = parts[:1] if placement == "R" else []
    differences = (compare.difference(got, want, limit, dtypes=False) for got in (joined, *others))
    return next(filter(None, differences), None)


def check(base: ReferenceResult, rule: Variation) -> Outcome:
    inputs, outputs = rule.inputs, rule.outputs
    calls = [_local_call(base.call, inputs, rank) for rank in range(sharding_rules.RANKS)]
    shapes = [[item.shape for item in call.inputs] for call in calls]
    if "P(avg)" in outputs and shapes[0] != shapes[1]:
        raise NotExercisedError("an average holds only for shards of equal size")
    results = [call.run(base.device) for call in calls]
    returned = sum(label.startswith("output") for label, _ in base.result.labels)
    wrong, compared = {}, []
    for index, placement in enumerate(outputs * returned if len(outputs) == 1 else outputs):
        want: Any = base.outputs[index] if index < len(base.outputs) else None
        join = _join(placement)
        if not (join and compare.is_dense(want) and want.numel() and base.stable[index]):
            continue
        compared.append(want)
        parts = [result.outputs[index] for result in results]
        if how := _difference(placement, join, parts, want, base.tolerance(want)):
            wrong[index] = how
    if wrong:
        raise _fault(base, results, rule, wrong)
    return compare.outcome(*compared)


def _fault(
    base: ReferenceResult, results: list[Result], rule: Variation, wrong: dict[int, str]
) -> FaultError:
    outputs = rule.outputs
    index, how = next(iter(wrong.items()))
    expression = base.result.labels[index][1]
    placement = outputs[min(index, len(outputs) - 1)]
    lines = [base.result.code, f"want, parts = {expression}, []"]
    for rank, result in enumerate(results):
        lines += [f"# rank {rank}", result.code, f"parts.append({expression})"]
    joins = ["parts[0]", "parts[1]"] if placement == "R" else [str(_join(placement))]
    check = close_enough(base.tolerance(base.outputs[index]))
    lines += [f"got = {join}\n{check}" for join in joins]
    marked = [f"{item} <- wrong" if at in wrong else item for at, item in enumerate(outputs)]
    where = f"in ({', '.join(marked)}), " if len(outputs) > 1 else ""
    text = f"has a wrong sharding rule, {rule.value}: {where}output {index} {how}"
    return FaultError(
        "sharding", text, "\n".join(lines), rule=rule.value, wrong_outputs=list(wrong)
    )

"""Find the DTensor sharding rules that the wheel registers, and ask each what it allows."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Iterator
from typing import Any

import torch

from ..import_tracker import TRACKER
from . import compare

RANKS = 2
TABLES = ("op_strategy_funcs", "op_single_dim_strategy_funcs", "op_to_rules")
# The placements of the tensor inputs and of the outputs, as `R`, `S(1)` or `P(min)`.
Strategy = tuple[tuple[str, ...], tuple[str, ...]]


def _registered() -> Iterator[tuple[str, Any, Any]]:
    # If nothing has imported DTensor then nothing has registered a rule, and it is slow to import.
    module = sys.modules.get("torch.distributed.tensor") or sys.modules.get(
        "torch.distributed._tensor"
    )
    if not hasattr(module, "DTensor"):
        return
    assert module
    propagator = module.DTensor._op_dispatcher.sharding_propagator
    for table in TABLES:
        for op, rule in getattr(propagator, table, {}).items():
            yield table, op, rule


def _member_defining(rule: Any) -> str | None:
    if isinstance(rule, functools.partial):
        return next(filter(None, map(_member_defining, (*rule.args, rule.func))), None)
    function = getattr(rule, "func", rule)
    code = getattr(inspect.unwrap(function), "__code__", None) if callable(function) else None
    return TRACKER.member_at(code.co_filename) if code else None


def discover() -> dict[str, str]:
    """For each op with a rule of the wheel's: the file that holds the rule."""
    members = {
        op.name(): _member_defining(rule) or TRACKER.ops.get(op.name())
        for _, op, rule in _registered()
        if isinstance(op, torch._ops.OpOverload)
    }
    return {name: member for name, member in members.items() if member}


def _internals(name: str) -> Any:
    """DTensor's modules moved when it became public, in torch 2.5."""
    package = "tensor" if "torch.distributed.tensor._api" in sys.modules else "_tensor"
    for module in ("_op_schema", "_dtensor_spec", "placement_types"):
        if found := getattr(sys.modules.get(f"torch.distributed.{package}.{module}"), name, None):
            return found
    raise LookupError(f"this torch's DTensor has no {name}")


@functools.cache
def _mesh() -> Any:
    from torch.distributed.device_mesh import DeviceMesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    # The group only lets a mesh exist. No collective is ever run on it.
    torch.distributed.init_process_group("fake", rank=0, world_size=RANKS, store=FakeStore())
    return DeviceMesh("cpu", list(range(RANKS)))


def _spelt(placement: Any) -> str:
    if placement is None or type(placement).__name__ == "Replicate":
        return "R"
    if type(placement).__name__ in ("Shard", "_ShardingPlaceholder"):
        return f"S({placement.dim})"
    if type(placement).__name__ in ("Partial", "_Partial"):
        return f"P({placement.reduce_op})"
    return type(placement).__name__


def _of_specs(specs: Any) -> tuple[str, ...]:
    return tuple(_spelt(spec and spec.placements[0]) for spec in compare.flatten(specs))


def _meta(tensor: Any) -> Any:
    return _internals("TensorMeta")(tensor.shape, tensor.stride(), tensor.dtype)


def _replace_tensors(values: Any, make: Any) -> Any:
    return torch.utils._pytree.tree_map_only(torch.Tensor, make, values)


def _schema(op: Any, args: Any, kwargs: Any, placed: dict[int, Any], wrap: bool) -> Any:
    def describe(tensor: Any) -> Any:
        placement = placed.get(id(tensor), _internals("Replicate")())
        spec = _internals("DTensorSpec")(_mesh(), (placement,), tensor_meta=_meta(tensor))
        if not wrap:
            return spec
        try:
            entry = _internals("OpSpec")
        except LookupError:
            entry = _internals("PlacementStrategy")
        return _internals("OpStrategy")([entry(spec)])

    def convert(value: Any) -> Any:
        described = _replace_tensors(value, describe)
        is_tensor_list = isinstance(value, list) and any(map(compare.is_dense, value))
        return _internals("TupleStrategy")(described) if wrap and is_tensor_list else described

    keywords = {name: convert(value) for name, value in kwargs.items()}
    return _internals("OpSchema")(op, tuple(map(convert, args)), keywords)


def _starting_points(tensors: list[Any]) -> Iterator[dict[int, Any]]:
    """The placements of its inputs to ask a rule with, as its answer may depend on them."""
    shard = _internals("Shard")
    yield {}
    for dim in range(max((tensor.dim() for tensor in tensors), default=0)):
        yield {id(tensor): shard(dim) for tensor in tensors if dim < tensor.dim()}
        yield from ({id(tensor): shard(dim)} for tensor in tensors if dim < tensor.dim())
    yield {id(tensor): _internals("Partial")() for tensor in tensors}


def _answers(table: str, rule: Any, op: Any, args: Any, kwargs: Any) -> Iterator[Strategy]:
    tensors = list(filter(compare.is_dense, compare.flatten([args, list(kwargs.values())])))
    if table == "op_single_dim_strategy_funcs":
        for row in rule(op, *_replace_tensors((tuple(args), kwargs), _meta)):
            spelt = tuple(map(_spelt, row))
            yield spelt[-len(tensors) :], spelt[: -len(tensors)]
        return
    # Older versions pass the mesh first.
    takes_mesh = "mesh" in inspect.signature(rule).parameters
    for placed in _starting_points(tensors):
        now = tuple(_spelt(placed.get(id(tensor))) for tensor in tensors)
        schema = _schema(op, args, kwargs, placed, wrap=table == "op_strategy_funcs")
        try:
            answer = rule(_mesh(), schema) if takes_mesh else rule(schema)
        except Exception:
            if not placed:
                raise
            continue  # it may refuse a placement
        if table == "op_to_rules":
            if answer.output_spec is not None and answer.redistribute_schema is None:
                yield now, _of_specs(answer.output_spec)
            continue
        for entry in answer.strategies:
            wanted = _of_specs(entry.input_specs) if entry.input_specs else None
            outputs = _of_specs(entry.output_specs)
            yield wanted or outputs[:1] * len(tensors), outputs


def strategies(op: Any, args: Any, kwargs: Any) -> list[Strategy]:
    found = [
        strategy
        for table, registered, rule in _registered()
        if registered == op
        for strategy in _answers(table, rule, op, args, kwargs)
    ]
    return list(dict.fromkeys(found))

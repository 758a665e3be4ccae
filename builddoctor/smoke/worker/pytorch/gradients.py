"""Compare an op's registered backward with finite differences."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import torch

from ..messages import Journal
from ..outcomes import Compared, NotExercised, Outcome
from ..protocol import FaultError, RefusedError, send
from . import compare
from .calls import Call, Result, paths_in, variable
from .reference_result import ReferenceResult
from .schemas import is_written
from .slopes import Perturbation

NO_BACKWARD = NotExercised("it has no backward", is_moot=True)
# The nodes that torch puts on the outputs of an op without an autograd kernel.
PLACEHOLDERS = re.compile(r"NotImplemented")
WEIGHTS = "torch.arange({0}.numel()).mul(2.3).add(1).sin().add(0.3).view({0}.shape).to({0})"
ELEMENTS_EACH = 8


class Leaf(NamedTuple):
    """A tensor among a call's arguments: where it is, and an expression for it in a reproducer."""

    argument: str
    position: int
    expression: str

    def within(self, values: dict[str, Any]) -> Any:
        return compare.flatten(values[self.argument])[self.position]


def _is_differentiable(value: Any) -> bool:
    return compare.is_dense(value) and value.is_floating_point() and value.itemsize > 1


class Pass:
    """A forward pass that autograd has recorded."""

    def __init__(self, call: Call, device: str, journal: Journal | None = None) -> None:
        self.call, self.device, self.values = call, device, call.build(device)
        written = {item.name for item in call.schema.arguments if is_written(item)}
        self.leaves = [
            Leaf(name, position, path)
            for name, value in self.values.items()
            for position, path in enumerate(paths_in(value, variable(name)))
            if name not in written and _is_differentiable(compare.flatten(value)[position])
        ]
        for leaf in self.leaves:
            leaf.within(self.values).requires_grad_()
        marks = [f"{leaf.expression}.requires_grad_()" for leaf in self.leaves]
        self.code = "\n".join([*call.setup_code(device), *marks, f"got = {call.call_code(device)}"])
        self.journal = journal
        self.result: Result = call.run(device, self.values, journal or Journal(self.code, device))
        # The outputs that a gradient flows back from.
        self.live = [
            index
            for index, output in enumerate(self.result.outputs)
            if _is_differentiable(output) and output.grad_fn
            if not PLACEHOLDERS.search(output.grad_fn.name())
        ]

    def weights(self, template: str) -> list[Any]:
        outputs = (self.result.outputs[index].detach() for index in self.live)
        return [eval(template.format("y"), {"torch": torch, "y": output}) for output in outputs]

    def backward_code(self, template: str) -> str:
        outputs = ", ".join(self.result.labels[index][1] for index in self.live)
        inputs = ", ".join(leaf.expression for leaf in self.leaves)
        return (
            f"weights = [{template.format('y')} for y in [{outputs}]]\n"
            f"grads = torch.autograd.grad([{outputs}], [{inputs}], weights, True, "
            "allow_unused=True)"
        )

    def backward(self, template: str = WEIGHTS) -> Any:
        code = f"{self.code}\n{self.backward_code(template)}"
        outputs = [self.result.outputs[index] for index in self.live]
        inputs = [leaf.within(self.values) for leaf in self.leaves]
        weights = self.weights(template)
        send(self.journal or Journal(code, self.device))
        with self.call.attempt(self.device, code):
            grads = torch.autograd.grad(outputs, inputs, weights, True, allow_unused=True)
        return [grad if grad is None else grad.to_dense() for grad in grads]


def run_both_ways(call: Call, device: str) -> None:
    forward = Pass(call, device, Journal(preparing=True))
    if forward.live:
        forward.backward()


def may_have_backward(call: Call) -> bool:
    definition = getattr(torch._library.custom_ops, "OPDEFS", {}).get(call.name)
    if definition and definition._backward_fn is None:
        return False
    keys = re.findall(r"^(\w+)", torch._C._dispatch_dump(call.name), re.MULTILINE)
    return any(key.startswith(("Autograd", "CompositeImplicit")) for key in keys)


def _in_high_precision(call: Call, device: str) -> Call | None:
    """The call in the widest dtype that the op takes, if that is fine enough for differences."""
    for dtype in (torch.float64, torch.float32):
        wider = call.changed(
            lambda x, to=dtype: (
                x._replace(cast=f"{x.cast}.to({to})")  # type: ignore[misc]
                if _is_differentiable(x.value) and x.value.dtype != to
                else x
            )
        )
        try:
            forward = Pass(wider, device, Journal(preparing=True))
            if forward.live:
                forward.backward()
                return wider
        except RefusedError:
            continue
    return None


def check(base: ReferenceResult) -> Outcome:
    forward = Pass(base.call, base.device)
    if not forward.live:
        return NO_BACKWARD
    try:
        forward.backward()
    except RefusedError as refusal:
        code = f"{forward.code}\n{forward.backward_code(WEIGHTS)}"
        raise FaultError("gradient", f"has a backward that raises {refusal}", code) from refusal
    if not (base.random or all(base.stable[index] for index in forward.live)):
        return NotExercised("its output changes from run to run", ran=True)
    if (wider := _in_high_precision(base.call, base.device)) is None:
        return NotExercised("half precision is too coarse for finite differences", ran=True)
    forward = Pass(wider, base.device)
    outcome = _compare_with_differences(forward)
    _require_same_for_expanded(forward)
    return outcome


def _require_same_for_expanded(forward: Pass) -> None:
    """`sum().backward()` sends a gradient whose strides are 0."""
    dense, expanded = "torch.ones_like({0})", "{0}.new_ones([]).expand({0}.shape)"
    first, second = forward.backward(dense), forward.backward(dense)
    try:
        third = forward.backward(expanded)
    except RefusedError as refusal:
        code = f"{forward.code}\n{forward.backward_code(expanded)}"
        text = f"has a backward that raises for the gradient of a sum: {refusal}"
        raise FaultError("gradient", text, code) from refusal
    for at, (want, again, got) in enumerate(zip(first, second, third)):
        # The true gradient of a sum may be 0, and what is computed only rounding.
        if want is None or not want.numel() or compare.widen(want).abs().max() < 1e-3:
            continue
        if (how := compare.difference(got, want, 0.01)) and not compare.difference(
            again, want, 0.01
        ):
            lines = [forward.code, forward.backward_code(dense), f"want = grads[{at}]"]
            lines += [
                forward.backward_code(expanded),
                f"torch.testing.assert_close(grads[{at}], want)",
            ]
            name = forward.leaves[at].argument
            text = f"ignores the strides of its output's gradient: that of `{name}` {how}"
            raise FaultError("gradient", text, "\n".join(lines), argument=name)


def _chosen_elements(grad: Any) -> list[int]:
    """Those that the backward makes most of, and others from the first to the last."""
    count, half = grad.numel(), ELEMENTS_EACH // 2
    largest = grad.flatten().abs().nan_to_num(0).topk(min(half, count)).indices.tolist()
    spread = [(count - 1) * step // (half - 1) for step in range(half)]
    return list(dict.fromkeys([*largest, *spread])) if count else []


def _compare_with_differences(forward: Pass) -> Outcome:
    grads, weights = forward.backward(), forward.weights(WEIGHTS)
    outputs = [forward.result.outputs[index] for index in forward.live]
    inputs = [leaf.within(forward.values) for leaf in forward.leaves]
    if len(outputs) == 1 and any(not compare.difference(outputs[0], x, 0) for x in inputs):
        return NotExercised("it returns its input, so its backward is its own affair", ran=True)
    fault, agreed = None, 0
    # An input without a gradient is one that the author does not differentiate.
    for at, leaf in (pair for pair in enumerate(forward.leaves) if grads[pair[0]] is not None):
        grad = compare.widen(grads[at]).flatten()
        scale, wrong = float(grad.nan_to_num(0, 0, 0).abs().mean()), []
        for element in _chosen_elements(grad):
            probe = Perturbation(
                forward.call, forward.device, leaf.within, element, forward.live, weights
            )
            if (slope := probe.slope()) is None:
                continue
            if slope.admits(float(grad[element]), scale):
                agreed += 1
            else:
                wrong.append((probe, slope))
        if any(probe.jumps() for probe, _ in wrong[:2]):
            return NotExercised("it is a step function, whose backward is an estimate", ran=True)
        if wrong and fault is None:
            probe, slope = wrong[0]
            fault = _fault(forward, at, probe.element, float(grad[probe.element]), *slope[:2])
    if fault:
        raise fault
    return Compared() if agreed else NotExercised("it is smooth nowhere that was tried", ran=True)


def _fault(
    forward: Pass, at: int, element: int, got: float, want: float, step: float
) -> FaultError:
    leaf, call = forward.leaves[at], forward.call
    tensor = leaf.within(forward.values)
    index = [int(x) for x in torch.unravel_index(torch.tensor(element), tensor.shape)]
    place = f"[{', '.join(map(str, index)) or '()'}]"
    outputs = ", ".join(forward.result.labels[index][1] for index in forward.live)
    lines = [
        forward.code,
        forward.backward_code(WEIGHTS),
        "def loss_after(change):",
        f"    {leaf.expression}.data{place} += change",
        f"    got = {call.call_code(forward.device)}",
        f"    return sum((y.double() * w).sum() for y, w in zip([{outputs}], weights)).item()",
        f"want = (loss_after({step}) - loss_after({-2 * step})) / {2 * step}",
        f"assert abs(grads[{at}]{place} - want) <= {abs(got - want) / 2:.3g}, want",
    ]
    values = f"{got:.6g}, where finite differences give {want:.6g}"
    text = f"has a wrong backward: the gradient of `{leaf.expression}` at {index} is {values}"
    return FaultError("gradient", text, "\n".join(lines), argument=leaf.argument)

"""Compare an op's fake kernel with its real one, and run it under torch.compile."""

from __future__ import annotations

import functools
from typing import Any

import torch

from ..messages import Journal, Variation
from ..outcomes import Compared, NotExercised, Outcome
from ..protocol import FaultError, RefusedError, send, summary
from . import compare, layouts
from .calls import Call, Result, find_op, inputs_in, variable
from .reference_result import ReferenceResult

IMPORTS = (
    "from torch._subclasses import FakeTensorMode\n"
    "from torch.fx.experimental.symbolic_shapes import ShapeEnv"
)
CIRCUMSTANCES = {
    "static": "",
    "transposed": " on transposed input",
    "dynamic": " with dynamic sizes",
}
FORM = "({0}.shape, {0}.dtype, {0}.device.type, {0}.stride())"
AGREE = f"assert {FORM.format('got')} == {FORM.format('want')}"


def plan(call: Call) -> list[Variation]:
    kinds = ["static", "dynamic"]
    # The compiler gives such an op no other layout.
    is_pinned = "needs_contiguous_strides" in str(find_op(call.name).tags)
    if not is_pinned and any(layouts.suits("transposed", item) for item in call.inputs):
        kinds.insert(1, "transposed")
    return [Variation("fake", "", kind) for kind in kinds]


def _code(call: Call, device: str, is_dynamic: bool) -> str:
    lines = [*call.setup_code(device), IMPORTS, "mode = FakeTensorMode(shape_env=ShapeEnv())"]
    for name, value in call.arguments.items():
        if any(inputs_in(value)):
            fake = f"mode.from_tensor({{}}, static_shapes={not is_dynamic})"
            code = fake.format(name := variable(name))
            code = f"[{fake.format('t')} for t in {name}]" if isinstance(value, list) else code
            lines.append(f"{name} = {code}")
    return "\n".join([*lines, "with mode:", f"    got = {call.call_code(device)}"])


def trace(call: Call, device: str, journal: Journal, *, is_dynamic: bool = False) -> Result:
    """Call the op as the compiler does, on tensors without data."""
    values = call.build(device)
    import torch._dynamo
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental import symbolic_shapes

    # It only words log lines, and would spend a second on importing Inductor.
    symbolic_shapes.uninteresting_files = set
    mode = FakeTensorMode(shape_env=symbolic_shapes.ShapeEnv())
    make = functools.partial(mode.from_tensor, static_shapes=not is_dynamic)
    values = torch.utils._pytree.tree_map_only(torch.Tensor, make, values)
    positional, named = call.split(values)
    send(journal)
    try:
        with mode:
            returned = find_op(call.name)(*positional, **named)
    except Exception as error:
        raise RefusedError(summary(error)) from error
    return call.result(journal.code, returned, values, device)


def _known(size: Any) -> int | None:
    """A size's value for this input, or None if it depends on the data."""
    hint: int | None = size if isinstance(size, int) else size.node.hint
    return hint


def shape_difference(fake: Any, real: Any) -> str | None:
    if not (isinstance(fake, torch.Tensor) and compare.is_dense(real)):
        return None
    shape = list(map(_known, fake.shape))
    if len(shape) != real.dim() or any(x not in (None, y) for x, y in zip(shape, real.shape)):
        return f"has shape {shape}, not {list(real.shape)}".replace("None", "?")
    return None


def difference(fake: Any, real: Any) -> str | None:
    """How a fake output differs from the real one, as the rest of a sentence."""
    if not (isinstance(fake, torch.Tensor) and compare.is_dense(real)):
        is_same_kind = isinstance(fake, torch.Tensor) == isinstance(real, torch.Tensor)
        kinds = ("a tensor" if torch.is_tensor(x) else type(x).__name__ for x in (fake, real))
        return None if is_same_kind else "is {}, not {}".format(*kinds)
    if how := shape_difference(fake, real):
        return how
    if fake.dtype != real.dtype:
        return f"has dtype {compare.name_of(fake.dtype)}, not {compare.name_of(real.dtype)}"
    if fake.device.type not in ("meta", real.device.type):
        return f"is on {fake.device.type}, not {real.device.type}"
    strides = list(map(_known, fake.stride()))
    steps = zip(real.shape, strides, real.stride())
    if real.numel() and any(size > 1 and x not in (None, y) for size, x, y in steps):
        return f"has strides {strides}, not {list(real.stride())}".replace("None", "?")
    return None


def require_agreement(fake: Result, real: Result, text: str) -> Outcome:
    """`text` has a slot for what differs."""
    if len(fake.outputs) != len(real.outputs):
        counts = f"it gives {len(fake.outputs)} outputs, not {len(real.outputs)}"
        lines = [real.code, "want = got", fake.code, "assert len(got) == len(want)"]
        raise FaultError("compile", text.format(counts), "\n".join(lines))
    for got, want, (label, expression) in zip(fake.outputs, real.outputs, real.labels):
        if how := difference(got, want):
            lines = [real.code, f"want = {expression}", fake.code]
            lines += [f"got = {expression}"] if expression != "got" else []
            check = AGREE.replace(", got.device.type", "").replace(", want.device.type", "")
            code = "\n".join([*lines, check if fake.device == "meta" else AGREE])
            raise FaultError("compile", text.format(f"{label} {how}"), code, output=label)
    return compare.outcome(*filter(compare.is_dense, real.outputs))


def _is_registered_as_fake(op: str) -> bool:
    entry = torch._library.simple_registry.singleton.find(op)
    return bool((getattr(entry, "fake_impl", None) or entry.abstract_impl).kernel)


def check(call: Call, device: str, kind: str) -> Outcome:
    call = layouts.laid_out(call, kind) if kind == "transposed" else call
    real, when = call.run(device), CIRCUMSTANCES[kind]
    code = _code(call, device, kind == "dynamic")
    try:
        fake = trace(call, device, Journal(code, device), is_dynamic=kind == "dynamic")
    except RefusedError as refusal:
        text = f"works, but its fake kernel raises{when}: {refusal}"
        # A kernel for the meta device, unlike `register_fake`, makes the compiler no promise.
        is_for_meta = kind == "dynamic" and not _is_registered_as_fake(call.name)
        raise FaultError("compile", text, code, doubtful=is_for_meta) from refusal
    outcome = require_agreement(fake, real, f"has a fake kernel that is wrong{when}: {{}}")
    # An op that returns nothing is proven by being traced.
    return outcome if real.outputs else Compared()


def check_compiled(base: ReferenceResult) -> Outcome:
    """aot_eager traces and functionalises as Inductor does, and needs no C++ compiler."""
    call, device, schema = base.call, base.device, base.call.schema
    if any("Tensor" not in str(x.type) or x.alias_info for x in schema.returns):
        return NotExercised("torch compiles only ops that return new tensors", is_moot=True)
    setting = "torch._dynamo.config.capture_dynamic_output_shape_ops = True"
    compiled = (
        f"torch.compile(lambda: {call.call_code(device)}, fullgraph=True, backend='aot_eager')"
    )
    ending = f"import torch._dynamo\n{setting}\ntorch._dynamo.reset()\ngot = {compiled}()"
    code, values = "\n".join([*call.setup_code(device), ending]), call.build(device)
    scope = {"torch": torch, **{variable(name): value for name, value in values.items()}}
    send(Journal(code, device))
    try:
        with call.attempt(device, code):
            exec(ending, scope)
    except RefusedError as refusal:
        raise FaultError("compile", f"fails under torch.compile: {refusal}", code) from refusal
    result = call.result(code, scope["got"], values, device)
    return base.require_same(result, "compile", "gives another result under torch.compile: {}")

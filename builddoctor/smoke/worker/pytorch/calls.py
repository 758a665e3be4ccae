"""A call to an op, held so that it can be varied, run on any device and printed as code."""

from __future__ import annotations

import contextlib
import functools
import keyword
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from ..messages import Journal
from ..protocol import FaultError, NotExercisedError, RefusedError, send, summary
from . import compare, device_state, errors
from .schemas import is_written

# Stands for an argument that names the device under test.
THE_DEVICE = "<device>"
RESERVED = {"torch", "got", "want", "before", "os", "sysconfig", "ctypes"}
# Far more than any guessed call produces, so that an overrun stays in memory that is ours.
OUT_BUFFER = 1 << 14


class Input(NamedTuple):
    """A CPU tensor, the code that makes it, and templates applied around its move to a device."""

    value: Any
    source: str
    cast: str = "{}"
    layout: str = "{}"
    stays_on_cpu: bool = False

    @classmethod
    def of(cls, source: str) -> Input:
        return cls(_evaluate(source), source)

    def code(self, device: str, source: str | None = None) -> str:
        if source is None and device == "meta" and not self.stays_on_cpu:
            source = f"torch.empty({list(self.value.shape)}, dtype={self.value.dtype})"
        text = self.cast.format(source or self.source)
        if device != "cpu" and not self.stays_on_cpu:
            text += f".to({device!r})"
        return self.layout.format(text)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple((self.value if self.layout == "{}" else self.build("cpu")).shape)

    def build(self, device: str) -> Any:
        return eval(_compiled(self.code(device, "x")), {"torch": torch, "x": self.value.clone()})


def padded(shape: tuple[int, ...], dtype: str, fill: int = 0) -> Input:
    """The start of a larger buffer."""
    count = math.prod(shape)
    buffer = Input.of(f"torch.full([{max(OUT_BUFFER, 4 * count)}], {fill}, dtype=torch.{dtype})")
    return buffer._replace(layout=f"{{}}[:{count}].view({list(shape)})")


@functools.lru_cache(maxsize=512)
def _compiled(source: str) -> Any:
    return compile(source, "<input>", "eval")


@functools.lru_cache(maxsize=512)
def _evaluate(source: str) -> Any:
    return eval(source, {"torch": torch})


class Result(NamedTuple):
    """What a call gave, and the code that repeats it."""

    code: str
    # What was returned, then the arguments that the schema lets the op write.
    outputs: list[Any]
    # For each output: what a message calls it, and an expression for it in the reproducer.
    labels: list[tuple[str, str]]
    arguments: dict[str, Any]
    call: Call
    device: str


@functools.lru_cache(maxsize=256)
def find_op(name: str) -> Any:
    namespace, _, rest = name.partition("::")
    base, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), base), overload or "default")


def op_code(name: str) -> str:
    code = "torch.ops"
    for part in name.replace("::", ".").split("."):
        plain = part.isidentifier() and not keyword.iskeyword(part)
        code = f"{code}.{part}" if plain else f"getattr({code}, {part!r})"
    return code


def map_inputs(value: Any, change: Callable[[Input], Any]) -> Any:
    if isinstance(value, Input):
        return change(value)
    return [map_inputs(item, change) for item in value] if isinstance(value, list) else value


def inputs_in(value: Any) -> Iterator[Input]:
    if isinstance(value, Input):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from inputs_in(item)


def variable(name: str) -> str:
    safe = name if name.isidentifier() else "argument"
    return f"{safe}_" if keyword.iskeyword(safe) or safe in RESERVED else safe


def literal(value: Any, device: str = "cpu") -> str:
    if isinstance(value, Input):
        return value.code(device)
    if isinstance(value, list):
        return f"[{', '.join(literal(item, device) for item in value)}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    return f"torch.device({device!r})" if value == THE_DEVICE else repr(value)


def _build(value: Any, device: str, make: Callable[[Input], Any]) -> Any:
    if isinstance(value, list):
        return [_build(item, device, make) for item in value]
    if isinstance(value, Input):
        return make(value)
    return torch.device(device) if value == THE_DEVICE else value


def paths_in(result: Any, expression: str) -> list[str]:
    if not isinstance(result, (list, tuple)):
        return [expression]
    return [path for i, item in enumerate(result) for path in paths_in(item, f"{expression}[{i}]")]


class DeviceFailureError(FaultError):
    """Ends a case whose call the device failed in."""

    def __init__(self, call: Call, failure: Exception, code: str) -> None:
        self.call, self.is_assert = call, errors.DEVICE_ASSERT in str(failure)
        code = "\n".join([code, *device_state.settling_code()])
        any_input = bool(errors.NO_CODE_FOR_DEVICE.search(str(failure)))
        super().__init__("crash", f"fails with {summary(failure)}", code, any_input=any_input)


class Call(NamedTuple):
    """An op with every argument that is passed to it, by name, in the schema's order."""

    name: str
    arguments: dict[str, Any]

    @property
    def schema(self) -> Any:
        return find_op(self.name)._schema

    @property
    def inputs(self) -> list[Input]:
        return list(inputs_in(list(self.arguments.values())))

    @property
    def integers(self) -> list[int]:
        """Its plain integers, any of which may be a size or an index."""
        values = compare.flatten(list(self.arguments.values()))
        return [value for value in values if type(value) is int]

    @property
    def is_all_data(self) -> bool:
        """Whether no tensor can hold indices, lengths or packed fields, that others must fit."""
        return all(compare.is_inexact(item.value) for item in self.inputs)

    def changed(self, change: Callable[[Input], Any], *names: str) -> Call:
        """With `change` applied to the tensors of the arguments named, or of all."""
        arguments = {
            name: map_inputs(value, change) if name in names or not names else value
            for name, value in self.arguments.items()
        }
        return Call(self.name, arguments)

    def split(self, values: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        positional, named, in_order = [], {}, True
        for argument in self.schema.arguments:
            in_order = in_order and argument.name in values and not argument.kwarg_only
            if in_order:
                positional.append(values[argument.name])
            elif argument.name in values:
                named[argument.name] = values[argument.name]
        return positional, named

    def setup_code(self, device: str) -> list[str]:
        tensors = {name: value for name, value in self.arguments.items() if any(inputs_in(value))}
        return [f"{variable(name)} = {literal(value, device)}" for name, value in tensors.items()]

    def expression(self) -> str:
        """The call on the CPU, with its tensors written out in it."""
        return self.call_code("cpu", is_inline=True)

    def call_code(self, device: str, *, is_inline: bool = False) -> str:
        codes = {name: literal(value, device) for name, value in self.arguments.items()}
        if not is_inline:
            codes |= {
                x: variable(x) for x, value in self.arguments.items() if any(inputs_in(value))
            }
        positional, named = self.split(codes)
        positional += [
            f"{name}={code}" if variable(name) == name else f"**{{{name!r}: {code}}}"
            for name, code in named.items()
        ]
        return f"{op_code(self.name)}({', '.join(positional)})"

    def code(self, device: str) -> str:
        return "\n".join([*self.setup_code(device), f"got = {self.call_code(device)}"])

    def build(self, device: str) -> dict[str, Any]:
        send(Journal(device=device, preparing=True))
        return self.build_with(lambda item: item.build(device), device)

    def build_with(self, make: Callable[[Input], Any], device: str) -> dict[str, Any]:
        try:
            return {name: _build(value, device, make) for name, value in self.arguments.items()}
        except Exception as error:
            errors.is_device_failure(error)
            raise NotExercisedError(f"its input cannot be made: {summary(error)}") from error

    def run(
        self, device: str, values: dict[str, Any] | None = None, journal: Journal | None = None
    ) -> Result:
        """With a `journal` of the caller's, the result has its code and not this call's."""
        values = self.build(device) if values is None else values
        positional, named = self.split(values)
        journal = journal or Journal(self.code(device), device)
        send(journal)
        device_state.seed(device)
        with self.attempt(device, journal.code):
            returned = find_op(self.name)(*positional, **named)
        return self.result(journal.code, returned, values, device)

    @contextlib.contextmanager
    def attempt(self, device: str, code: str) -> Iterator[None]:
        """Wait for the block's kernels, and tell a failure of the device from a refusal."""
        try:
            yield
            device_state.settle(device)
        except Exception as error:
            if failure := device_state.failure_behind(error, device):
                raise DeviceFailureError(self, failure, code) from error
            raise RefusedError(summary(error)) from error

    def result(self, code: str, returned: Any, values: dict[str, Any], device: str) -> Result:
        outputs, labels = [], []
        if self.schema.returns:
            outputs = compare.flatten(returned)
            labels = [(f"output {i}", path) for i, path in enumerate(paths_in(returned, "got"))]
        for argument in filter(is_written, self.schema.arguments):
            value = values.get(argument.name)
            outputs += compare.flatten(value)
            paths = paths_in(value, variable(argument.name))
            labels += [(f"`{argument.name}`", path) for path in paths]
        return Result(code, outputs, labels, values, self, device)

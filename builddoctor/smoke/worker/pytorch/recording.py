"""Keep a varied few of each op's calls, in files that outlive this process."""

from __future__ import annotations

import base64
import collections
import contextlib
import os
import pickle
import threading
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..call_log import CallLog
from ..messages import Recorded
from . import compare
from .calls import THE_DEVICE, Call, Input, find_op, literal
from .schemas import ADDRESS

# For each op and process: calls that are kept as they come, kept if they show a new trait, counted.
FIRST_KEPT, MOST_KEPT, MOST_COUNTED = 16, 48, 1000
MOST_FLOATS, MOST_INTEGERS = 64, 256
LONGEST_BYTES = 4096
SCALARS = (bool, int, float, complex, str, torch.dtype, torch.layout, torch.memory_format)
USER_SPACE = range(1 << 32, 1 << 48)


class NotReplayableError(Exception):
    """An argument cannot be carried to another process."""


def _source(tensor: Any) -> str:
    """Code for the tensor, or where that would be long, for one like it."""
    shape, dtype = list(tensor.shape), tensor.dtype
    if tensor.numel() > 1 and bool((tensor == tensor.flatten()[0]).all()):
        return f"torch.full({shape}, {literal(tensor.flatten()[0].item())}, dtype={dtype})"
    if tensor.numel() <= (MOST_FLOATS if compare.is_inexact(tensor) else MOST_INTEGERS):
        values = tensor.flatten().tolist()
        values = [float(f"{item:.5g}") if isinstance(item, float) else item for item in values]
        return f"torch.tensor({literal(values)}, dtype={dtype}).reshape({shape})"
    if dtype == torch.uint8 and tensor.numel() <= LONGEST_BYTES:
        text = base64.b64encode(bytes(tensor.flatten().tolist())).decode()
        data = f"list(base64.b64decode({text!r}))"
        return f"torch.tensor({data}, dtype={dtype}).reshape({shape})"
    real = (
        compare.widen(tensor.real if tensor.is_complex() else tensor).double().nan_to_num(0, 0, 0)
    )
    low, high = float(real.min()), float(real.max())
    return f"torch.empty({shape}).uniform_({low:.6g}, {high:.6g}).to({dtype})"


def _is_address(name: str, value: Any) -> bool:
    """A pointer or a handle means nothing in another process."""
    if type(value) is not int:
        return False
    is_aligned_but_not_round = value % 8 == 0 and value % 1000 and value % (1 << 24)
    return bool(value and ADDRESS.search(name)) or bool(
        value in USER_SPACE and is_aligned_but_not_round
    )


def _keep(name: str, value: Any, on_accelerator: bool) -> Any:
    if isinstance(value, (list, tuple)):
        return [_keep(name, item, on_accelerator) for item in value]
    if isinstance(value, torch.device):
        return THE_DEVICE
    if _is_address(name, value):
        raise NotReplayableError(f"`{name}` seems to be an address or a handle")
    if value is None or isinstance(value, SCALARS):
        return value
    if not compare.is_dense(value):
        raise NotReplayableError(f"`{name}` is no dense tensor or plain value")
    copy = value.detach().cpu().resolve_conj().clone(memory_format=torch.contiguous_format)
    kept = Input(copy, _source(copy), stays_on_cpu=on_accelerator and value.device.type == "cpu")
    if value.is_contiguous() or 0 in value.stride():
        return kept
    strides = f"{list(value.shape)}, {list(value.stride())}"
    return kept._replace(layout=f"(lambda t: t.new_empty_strided({strides}).copy_(t))({{}})")


def _signature(value: Any) -> Any:
    if compare.is_dense(value):
        return tuple(value.shape), value.stride(), value.dtype
    return value if isinstance(value, SCALARS) else type(value).__name__


def _traits(name: str, value: Any) -> Iterator[str]:
    for item in compare.flatten(value):
        if compare.is_dense(item):
            magnitude = (item.numel().bit_length() + 3) // 4
            traits = item.dtype, f"rank {item.dim()}", item.is_contiguous(), f"size {magnitude}"
            yield from (f"{name} {trait}" for trait in traits)
        elif isinstance(item, float):
            yield f"{name} {(item > 0) + (item >= 0) + (item >= 1)}"
        else:
            yield f"{name} {_signature(item)}"


def _is_real(leaves: list[Any]) -> bool:
    """Whether the call computes now. Tracing has no data, and a CUDA graph forbids a copy."""
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    if any(type(x) not in compare.ORDINARY or x.is_meta for x in tensors):
        return False
    return not (any(x.is_cuda for x in tensors) and torch.cuda.is_current_stream_capturing())


@contextlib.contextmanager
def _unobserved() -> Iterator[None]:
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


class Recorder:
    """Logs the distinct calls of each op, and saves some."""

    def __init__(self, log: CallLog, largest: int) -> None:
        self.log, self.largest = log, largest
        self.signatures: dict[str, set[str]] = collections.defaultdict(set)
        self.traits: dict[str, set[str]] = collections.defaultdict(set)
        self.kept: collections.Counter[str] = collections.Counter()
        self.thread = threading.local()

    def around(self, name: str, args: Any, kwargs: Any, call: Callable[[], Any]) -> Any:
        """The call is saved first, since one that kills the process must be replayed too."""
        if getattr(self.thread, "is_saving", False):
            return call()
        self.thread.is_saving, entry = True, None
        try:
            # Whatever goes wrong here must not fail the user's test.
            with contextlib.suppress(Exception), _unobserved():
                entry = self._note(name, args, kwargs)
        finally:
            self.thread.is_saving = False
        if entry is None:
            return call()
        if entry.file:
            self.log.write(entry)
        try:
            result = call()
        except Exception:
            self._forget(entry)  # a test may be showing that bad input is refused
            raise
        self.traits[name].update(entry.traits)
        if not entry.file:
            self.log.write(entry)
        return result

    def _forget(self, entry: Recorded) -> None:
        self.signatures[entry.op].discard(entry.signature)
        if entry.file:
            self.kept[entry.op] -= 1
            os.remove(entry.file)

    def _note(self, name: str, args: Any, kwargs: Any) -> Recorded | None:
        names = (item.name for item in find_op(name)._schema.arguments)
        values, seen = {**dict(zip(names, args)), **kwargs}, self.signatures[name]
        leaves = compare.flatten(list(values.values()))
        if len(seen) >= MOST_COUNTED or not _is_real(leaves):
            return None
        signature = hex(zlib.crc32(repr([*values, *map(_signature, leaves)]).encode()))
        if signature in seen:
            return None
        seen.add(signature)
        traits = tuple({trait for pair in values.items() for trait in _traits(*pair)})
        room = FIRST_KEPT if self.traits[name].issuperset(traits) else MOST_KEPT
        if self.kept[name] >= room:
            return Recorded(name, signature)
        try:
            file = self._save(name, values, list(filter(compare.is_dense, leaves)))
        except NotReplayableError as obstacle:
            return Recorded(name, signature, obstacle=str(obstacle))
        self.kept[name] += 1
        return Recorded(name, signature, traits, file, torch._C._current_graph_task_id() != -1)

    def _save(self, name: str, values: dict[str, Any], tensors: list[Any]) -> str:
        if sum(tensor.numel() * tensor.element_size() for tensor in tensors) > self.largest:
            raise NotReplayableError(f"its input is larger than {self.largest >> 20} MiB")
        elsewhere = any(tensor.device.type != "cpu" for tensor in tensors)
        call = Call(name, {key: _keep(key, value, elsewhere) for key, value in values.items()})
        return self.log.keep(pickle.dumps(call))


def read(path: str) -> Call:
    with open(path, "rb") as file:
        call: Call = pickle.load(file)
    return call

"""Run a user's script and keep its op calls, in files that outlive this process."""

from __future__ import annotations

import base64
import collections
import os
import pickle
import runpy
import sys
import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ..import_tracker import TRACKER
from ..messages import Journal, ListRecordings, RunScript, Sample
from ..protocol import handles, send, summary
from . import compare
from .calls import THE_DEVICE, Call, Input, find_op, literal

CALLS_EACH = 6
MOST_FLOATS, MOST_INTEGERS = 64, 256
LONGEST_BYTES = 4096
SCALARS = (bool, int, float, complex, str, torch.dtype, torch.layout, torch.memory_format)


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


def _keep(value: Any, on_accelerator: bool) -> Any:
    if isinstance(value, (list, tuple)):
        return [_keep(item, on_accelerator) for item in value]
    if isinstance(value, torch.device):
        return THE_DEVICE
    if value is None or isinstance(value, SCALARS):
        return value
    if not compare.is_dense(value) or value.is_meta:
        raise NotReplayableError
    copy = value.detach().cpu().resolve_conj().clone(memory_format=torch.contiguous_format)
    kept = Input(copy, _source(copy), stays_on_cpu=on_accelerator and value.device.type == "cpu")
    if value.is_contiguous() or 0 in value.stride():
        return kept
    strides = f"{list(value.shape)}, {list(value.stride())}"
    return kept._replace(layout=f"(lambda t: t.new_empty_strided({strides}).copy_(t))({{}})")


def _signature(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return tuple(map(_signature, value))
    if compare.is_dense(value):
        return tuple(value.shape), value.stride(), value.dtype
    return repr(value) if isinstance(value, SCALARS) else type(value).__name__


class Recorder:
    """Saves a few distinct calls of each op to files."""

    def __init__(self, request: RunScript) -> None:
        self.request = request
        self.seen: dict[str, set[Any]] = collections.defaultdict(set)
        self.busy = False

    def around(self, name: str, args: Any, kwargs: Any, call: Callable[[], Any]) -> Any:
        """The call is saved first, since one that kills the script must be replayed too."""
        if self.busy or not (self.request.every_op or name in TRACKER.ops):
            return call()
        self.busy = True
        try:
            with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
                path = self._save(name, args, kwargs)
        except (NotReplayableError, RuntimeError, TypeError, pickle.PicklingError):
            path = None
        finally:
            self.busy = False
        try:
            return call()
        except Exception:
            if path:
                os.remove(path)  # the script may be showing that bad input is refused
            raise

    def _save(self, name: str, args: Any, kwargs: Any) -> str | None:
        schema = find_op(name)._schema
        values = {**dict(zip((item.name for item in schema.arguments), args)), **kwargs}
        leaves = compare.flatten(list(values.values()))
        tensors = list(filter(compare.is_dense, leaves))
        size = sum(tensor.numel() * tensor.element_size() for tensor in tensors)
        signature, seen = _signature(list(values.values())), self.seen[name]
        if signature in seen or len(seen) >= CALLS_EACH or size > self.request.largest:
            return None
        elsewhere = any(tensor.device.type != "cpu" for tensor in tensors)
        call = Call(name, {key: _keep(value, elsewhere) for key, value in values.items()})
        data = pickle.dumps(call)
        seen.add(signature)
        number = 1 + max(map(int, os.listdir(self.request.directory)), default=0)
        path = os.path.join(self.request.directory, str(number))
        with open(path, "wb") as file:
            file.write(data)
        send(Journal(modules=tuple(TRACKER.modules)))
        return path


class DirectCalls(TorchFunctionMode):
    """Sees composite ops, which are decomposed before the dispatch mode is reached."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        op = func
        if isinstance(func, torch._ops.OpOverloadPacket):
            try:
                overload = torch._C._jit_resolve_packet(func._qualified_op_name, *args, **kwargs)
                op = getattr(func, overload)
            except RuntimeError:
                op = None
        if not isinstance(op, torch._ops.OpOverload):
            return func(*args, **kwargs)
        return self.recorder.around(op.name(), args, kwargs, lambda: func(*args, **kwargs))


class InnerCalls(TorchDispatchMode):
    """Sees the calls that C++ makes, backward ops among them."""

    supports_higher_order_operators = True

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        return self.recorder.around(func.name(), args, kwargs, lambda: func(*args, **kwargs))


@handles(RunScript)
def run_script(request: RunScript) -> tuple[str, tuple[str, ...]]:
    os.chdir(request.cwd)
    os.environ.update(request.variables)
    sys.argv[:] = [script := request.script]
    # Last, so that a checkout beside the script does not take the wheel's place.
    sys.path.append(os.path.dirname(script))
    recorder, failure = Recorder(request), ""
    try:
        with DirectCalls(recorder), InnerCalls(recorder):
            runpy.run_path(script, run_name="__main__")
    except SystemExit as error:
        failure = f"it exits with {error.code!r}" if error.code else ""
    except BaseException as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == script]
        failure = f"it raises {summary(error)}" + (f" at line {lines[-1]}" if lines else "")
    return failure, tuple(TRACKER.modules)


def read(path: str) -> Call:
    with open(path, "rb") as file:
        call: Call = pickle.load(file)
    return call


@handles(ListRecordings)
def index(request: ListRecordings) -> tuple[Sample, ...]:
    names = sorted(os.listdir(request.directory), key=int)
    paths = [os.path.join(request.directory, name) for name in names]
    return tuple(Sample(read(path).name, file=path, size=os.path.getsize(path)) for path in paths)

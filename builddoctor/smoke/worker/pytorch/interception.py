"""Get between a process's op calls and their kernels, without changing what it computes.

The wheel's ops get a kernel in the dispatcher, which sees every thread, C++ and TorchScript too,
and of which tracing knows nothing. torch's own ops are too many for that, and get modes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Container
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ..call_log import CallLog
from ..import_tracker import TRACKER
from .calls import find_op
from .recording import Recorder

Key = torch._C.DispatchKey
BACKENDS = ("CPU", "CUDA", "XPU", "MPS", "PrivateUse1")
# A library's kernels last only as long as it does.
LIBRARIES: dict[str, Any] = {}
INTERCEPTED: set[str] = set()


def extend(log: CallLog, largest: int) -> None:
    """Intercept the ops that have been defined since the last time."""
    recorder = _recorder(log, largest)
    if not (TRACKER.tracks_ops or "aten" in INTERCEPTED):
        INTERCEPTED.add("aten")
        DirectCalls(recorder).__enter__()
        InnerCalls(recorder).__enter__()
    for name in TRACKER.ops.keys() - INTERCEPTED:
        try:
            find_op(name)
        except AttributeError:  # it has a kernel, and no definition as yet
            continue
        INTERCEPTED.add(name)
        _intercept(name, recorder)


@functools.cache
def _recorder(log: CallLog, largest: int) -> Recorder:
    return Recorder(log, largest)


def _intercept(name: str, recorder: Recorder) -> None:
    def has(key: str) -> bool:
        return bool(torch._C._dispatch_has_kernel_for_dispatch_key(name, key))

    def register(key: str, proceed: Callable[..., Any]) -> None:
        def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
            return recorder.around(name, args, kwargs, lambda: proceed(keys, args, kwargs))

        if namespace not in LIBRARIES:
            LIBRARIES[namespace] = torch.library.Library(namespace, "IMPL")
        LIBRARIES[namespace].m.impl(name, getattr(Key, key), torch._disable_dynamo(kernel), True)

    def redispatch(keys: Any, args: Any, kwargs: Any) -> Any:
        below = keys & torch._C._dispatch_keyset_full_after(Key.BackendSelect)
        return find_op(name).redispatch(below, *args, **kwargs)

    def decompose(_: Any, args: Any, kwargs: Any) -> Any:
        return find_op(name)._op_dk(Key.CompositeImplicitAutograd, *args, **kwargs)

    namespace = name.partition("::")[0]
    if not has("BackendSelect"):
        register("BackendSelect", redispatch)
    # Such a kernel is entered at the autograd key, so a call gets no lower.
    for backend in BACKENDS if has("CompositeImplicitAutograd") else ():
        if not (has(backend) or has(f"Autograd{backend}") or has("CompositeExplicitAutograd")):
            register(f"Autograd{backend}", decompose)


class DirectCalls(TorchFunctionMode):
    """Sees composite ops, which are decomposed before a dispatch mode is reached."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, op = kwargs or {}, func
        if torch.compiler.is_compiling():
            return func(*args, **kwargs)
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
    """Sees the calls that reach a backend, from C++ and from a backward pass too."""

    supports_higher_order_operators = True

    def __init__(self, recorder: Recorder, only: Container[str] | None = None) -> None:
        super().__init__()
        self.recorder, self.only = recorder, only

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.only is not None and func.name() not in self.only:
            return func(*args, **kwargs)
        return self.recorder.around(func.name(), args, kwargs, lambda: func(*args, **kwargs))

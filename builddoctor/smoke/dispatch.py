"""Which of an op's registered kernels the dispatcher picks for a device."""

from builddoctor.platforms.devices import DEVICES, OUT_OF_TREE, row_of
from builddoctor.smoke.worker.messages import Op

BACKEND_KEYS = {row.dispatch_key for row in (*DEVICES.values(), OUT_OF_TREE)}
# These wrap a backend's kernel; in an op that has none, they may be the implementation.
WRAPPERS = frozenset(("Autograd", "BackendSelect"))


def claim(op: Op) -> str | None:
    """The key under which one kernel serves every backend, if it has one."""
    keys = (key for key in op.kernels if key.startswith("Composite") and "Nested" not in key)
    return min(keys, default=None)


def is_universal_on(op: Op, device: str) -> bool:
    return claim(op) is not None and row_of(device).dispatch_key not in op.kernels


def is_wrapper(op: Op) -> bool:
    """Whether it may call other ops, forward or backward."""
    return any(key.startswith(("Autograd", "CompositeImplicit")) for key in op.kernels)


def is_implemented(op: Op) -> bool:
    return any(key != "Meta" and "Autocast" not in key for key in op.kernels)


def runs_on(op: Op, device: str) -> bool:
    if not (op.takes_tensors or op.takes_device) and claim(op):
        return device == "cpu"  # nothing could send it elsewhere
    keys = [key for key in op.kernels if "Autocast" not in key]
    served = {backend for backend in BACKEND_KEYS for key in keys if key.endswith(backend)}
    only_wrappers = served <= {"Meta"} and not WRAPPERS.isdisjoint(keys)
    return bool(claim(op)) or only_wrappers or row_of(device).dispatch_key in served

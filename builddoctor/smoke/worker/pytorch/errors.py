"""Tell a clean refusal from an exception that shows a fault."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

from ..protocol import Channel, NotExercisedError, summary

# The device itself reported a failure.
DEVICE_FAILURE = re.compile(
    r"(?:CUDA|HIP|CUDA driver|cuFFT) error|(?:CU|HIP)(?:BLAS|DNN|SOLVER|SPARSE)_STATUS_"
    r"|miopenStatus|(?:UR_RESULT|PI)_ERROR_|device-side assert|command buffer exited with error"
)
# torch heads these with "CUDA error" too, though the library only declined the arguments.
DECLINED = re.compile(r"_STATUS_(?:NOT_SUPPORTED|BAD_PARAM)|miopenStatusNotImplemented")
# Every CUDA error ends with advice on "device-side assertions".
DEVICE_ASSERT = "device-side assert triggered"
NO_CODE_FOR_DEVICE = re.compile(
    r"no kernel image|invalid device function|NoBinaryForGpu|unsupported toolchain"
)
OUT_OF_MEMORY = re.compile(r"out of memory|ALLOC_FAILED|OUT_OF_\w+_MEMORY|can't allocate", re.I)
# A kernel reached for memory that the tensor does not have, or for code that its backend lacks.
WRONG_BACKEND = re.compile(
    r"data is not allocated yet|Cannot access data pointer|DispatchStub: (?:missing|unsupported)"
)


@contextlib.contextmanager
def reading_results() -> Iterator[None]:
    """An op may return a tensor that torch itself cannot copy or compare."""
    try:
        yield
    except RuntimeError as error:
        is_device_failure(error)
        raise NotExercisedError(f"its result cannot be read: {summary(error)}") from error


def is_device_failure(error: BaseException) -> bool:
    """Whether the device failed. That sticks, so the worker is then replaced."""
    text = str(error)
    if OUT_OF_MEMORY.search(text) or DECLINED.search(text) or not DEVICE_FAILURE.search(text):
        return False
    Channel.must_restart = True
    return True

"""Compare results output by output, with tolerances by dtype."""

from __future__ import annotations

from typing import Any

import torch

from ..outcomes import Compared, NotExercised

# Relative to an element's size plus its tensor's, so that cancellation is no fault.
TOLERANCES = {
    torch.float64: 1e-7,
    torch.complex128: 1e-7,
    torch.float32: 1e-4,
    torch.complex64: 1e-4,
    torch.float16: 1e-2,
    torch.bfloat16: 5e-2,
}
COARSEST = 0.25
ORDINARY = (torch.Tensor, torch.nn.Parameter)
NUMBER_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.double, complex: torch.cdouble}


def flatten(result: Any) -> list[Any]:
    if isinstance(result, (list, tuple)):
        return [leaf for item in result for leaf in flatten(item)]
    return [result]


def is_dense(value: Any) -> bool:
    """Whether it is an ordinary tensor, whose elements can be copied and compared."""
    return (
        type(value) in ORDINARY
        and value.layout == torch.strided
        and not (value.is_quantized or value.is_nested)
    )


def is_inexact(value: Any) -> bool:
    return is_dense(value) and (value.is_floating_point() or value.is_complex())


def name_of(dtype: Any) -> str:
    return str(dtype).replace("torch.", "")


def tolerance_for(*values: Any) -> float:
    return max((TOLERANCES.get(v.dtype, COARSEST) for v in values if is_inexact(v)), default=0.0)


def widen(tensor: Any) -> Any:
    tensor = tensor.detach().cpu()
    if not is_inexact(tensor):
        return tensor
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def form_difference(got: Any, want: Any, *, dtypes: bool = True) -> str | None:
    if isinstance(got, torch.Tensor) != isinstance(want, torch.Tensor):
        return f"is {type(got).__name__}, not {type(want).__name__}"
    if not (is_dense(got) and is_dense(want)):
        return None
    if got.shape != want.shape:
        return f"has shape {list(got.shape)}, not {list(want.shape)}"
    if dtypes and got.dtype != want.dtype:
        return f"has dtype {name_of(got.dtype)}, not {name_of(want.dtype)}"
    return None


def difference(got: Any, want: Any, tolerance: float, *, dtypes: bool = True) -> str | None:
    """How `got` differs from `want`, as the rest of a sentence. NaN equals NaN."""
    got, want = _boxed(got), _boxed(want)
    if form := form_difference(got, want, dtypes=dtypes):
        return form
    if not (is_dense(got) and is_dense(want)) or got.is_meta or want.is_meta:
        return None
    try:
        got, want = widen(got), widen(want)
        wrong = _mismatches(got, want, tolerance)
    except NotImplementedError:  # a dtype that is only a container of bits
        return None
    if not wrong.any():
        return None
    first = wrong.nonzero()[0].tolist()
    ours, theirs = (_shown(tensor[tuple(first)].item()) for tensor in (got, want))
    where = f" at {first}" if first else ""
    count = f"{int(wrong.sum()):,} of {wrong.numel():,} elements"
    return f"differs in {count} ({ours}{where}, expected {theirs})"


def is_reordering(got: Any, want: Any, tolerance: float) -> bool:
    """Whether `got` differs from `want` in the order of its elements alone."""
    if not (is_dense(got) and is_dense(want) and difference(got, want, tolerance)):
        return False
    if got.is_complex():
        return False
    ours, theirs = (widen(tensor).flatten().sort().values for tensor in (got, want))
    return not difference(ours, theirs, tolerance)


def outcome(*references: Any) -> Compared | NotExercised:
    """How a case ends that found no difference from these. An object has nothing to compare."""
    if any(is_dense(_boxed(item)) for item in references):
        return Compared()
    return NotExercised("it has no output that can be compared", ran=True)


def _boxed(value: Any) -> Any:
    """A Python number as a tensor that holds all of it."""
    dtype = NUMBER_DTYPES.get(type(value))
    return value if dtype is None else torch.tensor(value, dtype=dtype)


def _mismatches(got: Any, want: Any, tolerance: float) -> Any:
    if not (is_inexact(got) or is_inexact(want)):
        return got != want
    common = torch.complex128 if got.is_complex() or want.is_complex() else torch.float64
    got, want = got.to(common), want.to(common)
    finite = want[want.isfinite()].abs()
    scale = float(finite.mean()) if finite.numel() else 0.0
    return ~torch.isclose(got, want, rtol=tolerance, atol=tolerance * scale, equal_nan=True)


def _shown(number: Any) -> str:
    return f"{number:.6g}" if isinstance(number, (float, complex)) else str(number)

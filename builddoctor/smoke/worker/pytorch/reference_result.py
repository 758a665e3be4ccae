"""An op's unvaried result, and which parts of it others can fairly be compared with."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import torch

from ..messages import Journal
from ..outcomes import Aspect, Outcome
from ..protocol import FaultError
from . import compare, device_state
from .calls import Call, Result

# Another kernel may sum in another order.
LEAST_TOLERANCE = 2e-3
REPEATS = 200
ALLOCATES = re.compile(r"empty|alloc|workspace|(?:^|_|::)new_")


@contextlib.contextmanager
def marked_allocations() -> Iterator[None]:
    """Have `empty` fill its result with NaN, or with the largest integer."""
    # torch.use_deterministic_algorithms would import the compiler, which takes seconds.
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(False)


def _copy(value: Any) -> Any:
    return value.detach().cpu().clone() if compare.is_dense(value) and not value.is_meta else value


def _marks(tensor: Any) -> Any:
    if compare.is_inexact(tensor):
        return compare.widen(tensor).isnan()
    return tensor if tensor.dtype == torch.bool else tensor == torch.iinfo(tensor.dtype).max


class ReferenceResult:
    """An unvaried call's result. It is run three times, to learn what is random or unwritten."""

    def __init__(self, call: Call, device: str, journal: Journal | None = None) -> None:
        self.call, self.device, self._journal = call, device, journal
        first = self._run()
        self.result = first
        self.outputs = [_copy(output) for output in first.outputs]
        self.random = self._drew_random_numbers()
        second = self._after_scrubbing()
        with marked_allocations():
            marked = self._run()
        self.stable = [
            not self.random
            and all(index < len(run) for run in (second, marked.outputs))
            and not compare.difference(second[index], output, self.tolerance(output))
            and not compare.difference(marked.outputs[index], output, self.tolerance(output))
            for index, output in enumerate(self.outputs)
        ]
        self.has_fixed_shapes = not self.random and not any(
            compare.form_difference(*pair)
            for run in (second, marked.outputs)
            for pair in zip(run, self.outputs)
        )
        self.unwritten = [
            self._unwritten(*outputs) for outputs in zip(marked.outputs, self.outputs, second)
        ]
        for index, count in enumerate(self.unwritten):
            if count:
                self.stable[index] = False
                # Or its marks would be found in the next tensor that gets its memory.
                marked.outputs[index].detach().zero_()

    def _run(self) -> Result:
        return self.call.run(self.device, journal=self._journal)

    def _drew_random_numbers(self) -> bool:
        after = device_state.random_state(self.device)
        device_state.seed(self.device)
        return after != device_state.random_state(self.device)

    def _after_scrubbing(self) -> list[Any]:
        """Run again on memory that, if the allocator reuses it, holds no marks."""
        for output in filter(compare.is_dense, self.result.outputs):
            with contextlib.suppress(RuntimeError):
                torch.zeros(output.shape, dtype=output.dtype, device=output.device)
        return [_copy(output) for output in self._run().outputs]

    def _unwritten(self, marked: Any, *plain: Any) -> int:
        if self.random or not compare.is_dense(marked) or marked.is_meta:
            return 0
        if any(compare.form_difference(marked, output) for output in plain):
            return 0
        try:
            marked = marked.detach().cpu()
            always = torch.stack([_marks(output) for output in plain]).all(0)
            suspect = _marks(marked) & ~always
            # In an output that varies anyway, True or 255 may be there by chance.
            rest = marked[~suspect], plain[0][~suspect]
            by_chance = not compare.is_inexact(marked) and not torch.equal(*rest)
            return 0 if by_chance else int(suspect.sum())
        except (RuntimeError, TypeError):  # a dtype that is only a container of bits
            return 0

    def tolerance(self, output: Any) -> float:
        inputs = compare.flatten(list(self.result.arguments.values()))
        return max(compare.tolerance_for(output, *inputs), LEAST_TOLERANCE)

    def fault(
        self, aspect: Aspect, text: str, index: int, got: Result, check: str, **more: Any
    ) -> FaultError:
        """With code that runs both calls, and then `check` on `got` and `want`."""
        label, expression = self.result.labels[index]
        lines = [self.result.code, f"want = {expression}", got.code]
        lines += [f"got = {expression}"] if expression != "got" else []
        code = "\n".join([*lines, check])
        return FaultError(aspect, text.format(label), code, output=label, **more)

    def require_same(
        self, result: Result, aspect: Aspect, text: str, doubtful: bool = False
    ) -> Outcome:
        """Compare a result with this one. `text` has a slot for the output that differs."""
        if len(result.outputs) != len(self.outputs):
            counts = f"it gives {len(result.outputs)} outputs, not {len(self.outputs)}"
            raise FaultError(aspect, text.format(counts), result.code)
        for index, (got, want) in enumerate(zip(result.outputs, self.outputs)):
            tolerance = self.tolerance(want)
            if self.stable[index]:
                how = compare.difference(got, want, tolerance)
            else:
                how = compare.form_difference(got, want) if self.has_fixed_shapes else None
            if how and result.device != "cpu" and compare.is_reordering(got, want, tolerance):
                if _changes_order(result, index) or _changes_order(self.result, index):
                    continue
                # Few blocks can take the same turns every time, and other turns after a copy.
                doubtful = doubtful or (got.dim() == 1 and not compare.is_inexact(got))
            if how:
                # A plain integer may describe the input, as a stride or a device index does.
                doubtful = doubtful or isinstance(want, int)
                told, check = text.format("{} " + how), close_enough(tolerance, check_dtype=True)
                raise self.fault(aspect, told, index, result, check, doubtful=doubtful)
        pairs = zip(self.outputs, self.stable)
        return compare.outcome(*(want for want, is_stable in pairs if is_stable))

    def require_same_on(self, device: ReferenceResult, when: str = "") -> Outcome:
        """Compare another device's result with this one."""
        outputs = list(device.result.outputs)
        for index, want in enumerate(self.outputs[: len(device.unwritten)]):
            if device.unwritten[index]:  # a fault of its own
                outputs[index] = want
        pairs = zip(self.stable, device.stable, device.unwritten)
        varies = any(ours and not (theirs or unwritten) for ours, theirs, unwritten in pairs)
        result = device.result._replace(outputs=outputs)
        return self.require_same(
            result, "result", f"disagrees with cpu{when}: {{}}", doubtful=varies
        )

    def require_written(self, when: str = "") -> None:
        for index, count in enumerate(self.unwritten):
            (label, expression), output = self.result.labels[index], self.outputs[index]
            if not count or (ALLOCATES.search(self.call.name) and count == output.numel()):
                continue
            mark = f"{expression}.isnan()"
            if not compare.is_inexact(output):
                top = True if output.dtype == torch.bool else torch.iinfo(output.dtype).max
                mark = f"({expression} == {top})"
            lines = [
                "torch.use_deterministic_algorithms(True, warn_only=True)  # marks new memory",
                self.result.code,
                f"assert not {mark}.any()",
            ]
            text = f"leaves {count:,} of the {output.numel():,} elements of {label} uninitialised"
            raise FaultError("result", text + when, "\n".join(lines), output=label)

    @property
    def does_nothing(self) -> bool:
        """Whether it returns nothing, and leaves as they were the arguments that it is to write."""
        if self.call.schema.returns or not self.outputs:
            return False
        before = self.call.build(self.device)
        pairs = zip(*(compare.flatten(list(x.values())) for x in (self.result.arguments, before)))
        return not any(compare.difference(new, old, 0) for new, old in pairs)


def _changes_order(result: Result, index: int) -> bool:
    """Whether an output differs from run to run, as where atomics hand out its places."""
    runs = (result.call.run(result.device) for _ in range(REPEATS * (result.device != "cpu")))
    return any(compare.difference(x.outputs[index], result.outputs[index], 0) for x in runs)


def close_enough(tolerance: float, check_dtype: bool = False) -> str:
    """The last line of a reproducer."""
    limits = f"rtol={tolerance}, atol=0, equal_nan=True, check_device=False, {check_dtype=}"
    return f"torch.testing.assert_close(got, want, {limits})"

"""The wheel's ops as the dispatcher lists them, and the kernels that they lack."""

from __future__ import annotations

import difflib
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from builddoctor.model.english import listing
from builddoctor.model.findings import Severity
from builddoctor.smoke.context import SmokeContext
from builddoctor.smoke.devices import DISPATCH_KEYS, dispatch_key, kind_of
from builddoctor.smoke.observations import Fault, Topic, certainty

# Keys under which one kernel serves every backend.
COMPOSITE = frozenset(
    (
        "CompositeExplicitAutograd",
        "CompositeExplicitAutogradNonFunctional",
        "CompositeImplicitAutograd",
    )
)
# These wrap a backend's kernel; in an op that has none, they may be the implementation.
WRAPPERS = frozenset(("Autograd", "BackendSelect"))
MISSPELT_RATIO = 0.8
# Past this many, ops that lack the same kernel are taken to have one cause.
MOST_SEPARATE = 5


@dataclass(frozen=True)
class Op:
    """One without a schema has kernels but no definition."""

    name: str
    member: str | None
    # Dispatch key -> where its kernel was registered.
    kernels: dict[str, str]
    schema: str | None = None
    takes_tensors: bool = False
    takes_path: bool = False
    # The op that returns what this one writes to `out`.
    functional: str | None = None

    @property
    def claim(self) -> str | None:
        return min(COMPOSITE & self.kernels.keys(), default=None)

    def is_universal_on(self, device: str) -> bool:
        return self.claim is not None and dispatch_key(device) not in self.kernels

    @property
    def is_implemented(self) -> bool:
        return any(key != "Meta" and "Autocast" not in key for key in self.kernels)

    def runs_on(self, device: str) -> bool:
        served = {
            backend
            for backend in (*DISPATCH_KEYS.values(), "PrivateUse1")
            for key in self.kernels
            if key.endswith(backend) and "Autocast" not in key
        }
        only_wrappers = served <= {"Meta"} and not WRAPPERS.isdisjoint(self.kernels)
        return bool(self.claim) or only_wrappers or dispatch_key(device) in served


class Registrations:
    def __init__(
        self, context: SmokeContext, ops: list[Op], *, all_loaded: bool, fallback: bool
    ) -> None:
        self.context, self.all_loaded, self.fallback = context, all_loaded, fallback
        self.defined = [op for op in ops if op.schema]
        self.dangling = [op for op in ops if not op.schema]

    def check(self, present: Collection[str]) -> None:
        """`present` holds the kinds of device that are here."""
        meant = [self._misspelt(op) for op in self.dangling]
        rest = [op for op in self.defined if op not in meant]
        targets = self._targets(present)
        bare = [op for op in rest if not op.is_implemented]
        self._report(bare, "no kernel at all", None, certainty(bool(targets)))
        for kind in targets:
            lacking = [
                op for op in rest if op.is_implemented and op.takes_tensors and not op.runs_on(kind)
            ]
            # A backend's fallback may run the CPU kernel instead.
            is_certain = not (self.fallback and dispatch_key(kind) == "PrivateUse1")
            # Python code may register a kernel only where its device is.
            in_python = any((op.member or "").endswith(".py") for op in lacking)
            is_promised = kind in map(kind_of, self.context.options.target_devices)
            is_certain = is_certain and (kind in present or (is_promised and not in_python))
            self._report(lacking, f"no kernel for {kind}", kind, certainty(is_certain))

    def _targets(self, present: Collection[str]) -> list[str]:
        """One configuration serves every platform's wheel, so some targets are not this one's."""
        options = self.context.options
        impossible = ("cuda", "rocm", "xpu") if sys.platform == "darwin" else ("mps",)
        # An absent --device that torch does not know is more likely misspelt than a backend.
        asked = (kind_of(name) for name in options.devices)
        kinds = [kind for kind in asked if kind in present or dispatch_key(kind) != "PrivateUse1"]
        kinds += map(kind_of, options.target_devices)
        return [kind for kind in dict.fromkeys(kinds) if kind not in impossible]

    def _misspelt(self, stray: Op) -> Op | None:
        """Report a kernel that has no op, and return the op that it was meant for."""
        lacking = {
            op.name: op for op in self.defined if op.kernels.keys().isdisjoint(stray.kernels)
        }
        close = difflib.get_close_matches(stray.name, lacking, 1, MISSPELT_RATIO)
        keys = listing(stray.kernels)
        message = f"a {keys} kernel is registered for {stray.name}, which nothing defines"
        if close:
            message += f", while {close[0]} has none: the name is misspelt"
        code = f"assert not torch._C._dispatch_has_kernel({stray.name!r})"
        if close:
            key = next(iter(stray.kernels), "CPU")
            code = f"assert torch._C._dispatch_has_kernel_for_dispatch_key({close[0]!r}, {key!r})"
        details = {
            "op": [*close, stray.name][0],
            "registered_as": stray.name,
            "kernels": stray.kernels,
        }
        self._add(stray.name, certainty(bool(close)), message, [stray], None, code, details)
        return lacking[close[0]] if close else None

    def _report(self, ops: list[Op], lack: str, kind: str | None, severity: Severity) -> None:
        if ops and not self.all_loaded:
            for op in ops:
                reason = f"{lack} here, but a library that may hold one does not load"
                self.context.results.gap(op.name, reason)
            return
        for group in [ops] if len(ops) > MOST_SEPARATE else [[op] for op in ops]:
            names = [op.name for op in group]
            message = f"{listing(names)} {'has' if len(names) == 1 else 'have'} {lack}"
            if kind and len(group) == 1:
                message += f", only for {listing(group[0].kernels, 6)}"
            key = dispatch_key(kind or "cpu")
            code = f"assert torch._C._dispatch_has_kernel_for_dispatch_key({names[0]!r}, {key!r})"
            details = {"op": names[0]} if len(names) == 1 else {"ops": names}
            cause = f"{names[0]} {lack}" if len(names) == 1 else lack
            self._add(cause, severity, message, group, kind, code, details)

    def _add(
        self,
        cause: str,
        severity: Severity,
        message: str,
        ops: list[Op],
        kind: str | None,
        code: str,
        details: Mapping[str, object],
    ) -> None:
        members = tuple(op.member for op in ops if op.member)
        reproducer = self.context.reproducer(code)
        self.context.results.faults.append(
            Fault(Topic.KERNEL, cause, severity, message, members, kind, reproducer, details)
        )

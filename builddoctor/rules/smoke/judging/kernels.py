"""Faults in kernels, and ops that lack one."""

import difflib
import sys
from collections.abc import Iterator

from builddoctor.model.english import listing
from builddoctor.model.options import Options
from builddoctor.model.unchecked import Omitted
from builddoctor.platforms.devices import OUT_OF_TREE, kind_of, row_of
from builddoctor.rules import Finding, Sightings, Subject, error_if
from builddoctor.rules.fingerprints import released_key
from builddoctor.rules.smoke.declarations import BY_ASPECT, SMOKE_MISSING_KERNEL
from builddoctor.smoke import dispatch, reproducers
from builddoctor.smoke.observations import CoreFault, Observations, OpFault, Registrations
from builddoctor.smoke.worker.messages import Op

HOST = {"darwin": "macos", "win32": "windows"}.get(sys.platform, "linux")
HAS_KERNEL = "assert torch._C._dispatch_has_kernel_for_dispatch_key({!r}, {!r})"
MISSPELT_RATIO = 0.8
# Past this many, ops that lack the same kernel are taken to have one cause.
MOST_SEPARATE = 5


def judge_fault(subject: Subject, seen: CoreFault | OpFault) -> Finding:
    fault, device, is_fact = seen.fault, seen.device, True
    if isinstance(seen, CoreFault):
        key = f"{released_key(seen.cause)} {kind_of(device)}"
        message, details = (
            f"{seen.case} on {device} {fault.text}",
            {"case": seen.case, **fault.details},
        )
    else:
        op, varied = seen.op, seen.variation
        key, message = op.name, f"{op.name} on {device} {fault.text}"
        if fault.aspect == "result":
            key += f" {varied.kind}"
        elif fault.aspect == "sharding":
            key, message = f"{key} sharding {varied.value}", f"{op.name} {fault.text}"
        elif fault.aspect == "claim":
            claim = f"claims every backend ({dispatch.claim(op)})"
            message = f"{op.name} {claim}, but on {device} it {fault.text}"
        # An op that accepts a guess has not shown it to be valid.
        is_fact = fault.any_input or fault.aspect == "claim" or not seen.is_guessed
        message += "" if is_fact else "; the input was guessed"
        source = "guessed" if seen.is_guessed else "recorded"
        details = {"op": op.name, "schema": op.schema, **fault.details, "input": source}
    severity = error_if(is_fact and not fault.doubtful)
    details |= {"reproducer": fault.code, "devices": [device]}
    rule = BY_ASPECT[fault.aspect]
    return rule.finding(
        subject, message, [seen.member], key=key, severity=severity, details=details
    )


def judge_registrations(subject: Subject, seen: Observations) -> Iterator[Finding]:
    if (listed := seen.registrations) is None:
        return
    options = subject.options
    defined = [op for op in listed.ops if op.schema]
    for stray in (op for op in listed.ops if not op.schema):
        lacking = {op.name: op for op in defined if op.kernels.keys().isdisjoint(stray.kernels)}
        meant = "".join(difflib.get_close_matches(stray.name, lacking, 1, MISSPELT_RATIO))
        defined = [op for op in defined if op.name != meant]
        yield _stray(subject, stray, meant, listed)
    targets = _targets(options, listed.present)
    bare = [op for op in defined if not dispatch.is_implemented(op)]
    yield from _lacking(subject, seen, bare, None, bool(targets))
    others = [op for op in defined if op not in bare and op.takes_tensors]
    for kind in targets:
        ops = [op for op in others if not dispatch.runs_on(op, kind)]
        # A backend's fallback may run the CPU kernel instead.
        may_fall_back = listed.has_fallback and row_of(kind) is OUT_OF_TREE
        # Python code may register a kernel only where its device is.
        in_python = any((op.member or "").endswith(".py") for op in ops)
        is_promised = kind in map(kind_of, options.target_devices) and not in_python
        is_fact = not may_fall_back and (kind in listed.present or is_promised)
        yield from _lacking(subject, seen, ops, kind, is_fact)


def _targets(options: Options, present: set[str]) -> list[str]:
    """The kinds of device that ops need a kernel for, less those that this system lacks."""
    # An absent --device that torch does not know is more likely misspelt than a backend.
    asked = [
        x for x in map(kind_of, options.devices) if x in present or row_of(x) is not OUT_OF_TREE
    ]
    kinds = dict.fromkeys([*asked, *map(kind_of, options.target_devices)])
    return [kind for kind in kinds if HOST in row_of(kind).systems]


def _stray(subject: Subject, op: Op, meant: str, listed: Registrations) -> Finding:
    """A kernel without an op. `meant` is the op that it was meant for, if one is close."""
    message = f"a {listing(op.kernels)} kernel is registered for {op.name}, which nothing defines"
    code = f"assert not torch._C._dispatch_has_kernel({op.name!r})"
    if meant:
        message += f", while {meant} has none: the name is misspelt"
        code = HAS_KERNEL.format(meant, next(iter(op.kernels), "CPU"))
    details = {"op": meant or op.name, "registered_as": op.name, "kernels": op.kernels}
    details["reproducer"] = reproducers.script(listed.preamble, code)
    return SMOKE_MISSING_KERNEL.finding(
        subject, message, [str(op.member)], key=op.name, severity=error_if(meant), details=details
    )


def _lacking(
    subject: Subject, seen: Observations, ops: list[Op], kind: str | None, is_fact: bool
) -> Iterator[Finding]:
    assert seen.registrations
    lack = f"no kernel for {kind}" if kind else "no kernel at all"
    key = released_key("no_kernel_for", kind) if kind else released_key("no_kernel")
    found = Sightings[str, Op](subject, SMOKE_MISSING_KERNEL)
    for op in ops:
        if seen.registrations.all_loaded:
            cause = key if len(ops) > MOST_SEPARATE else f"{op.name} {key}"
            found.add(cause, str(op.member), op, severity=error_if(is_fact))
        else:
            reason = f"{lack} here, but a library that may hold one does not load"
            seen.omit(Omitted.OP, op.name, reason)
    for group in found:
        names, is_alone = [op.name for op in group.evidence], len(group.evidence) == 1
        message = f"{listing(names)} {'has' if is_alone else 'have'} {lack}"
        message += (
            f", only for {listing(group.evidence[0].kernels, 6)}" if kind and is_alone else ""
        )
        code = HAS_KERNEL.format(names[0], row_of(kind or "cpu").dispatch_key)
        details: dict[str, object] = {"op": names[0]} if is_alone else {"ops": names}
        details["reproducer"] = reproducers.script(seen.registrations.preamble, code)
        details |= {"devices": [kind]} if kind else {}
        items = [f"{name} {kind or ''}".strip() for name in names]
        yield group.finding(message, key=group.cause, details=details, items=items)

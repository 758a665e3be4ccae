"""Faults in kernels, and ops that lack one."""

import difflib
import sys
from collections.abc import Iterator

from builddoctor.model.english import listing
from builddoctor.model.findings import FORMERLY
from builddoctor.model.options import Options
from builddoctor.model.unchecked import Omitted
from builddoctor.platforms.devices import OUT_OF_TREE, kind_of, row_of
from builddoctor.rules import Finding, Sightings, Subject, error_if
from builddoctor.rules.fingerprints import fingerprint, released_key
from builddoctor.rules.smoke.declarations import (
    BY_ASPECT,
    SMOKE_COMPILE,
    SMOKE_MISSING_KERNEL,
    SMOKE_WRONG_RESULT,
)
from builddoctor.smoke import dispatch, reproducers
from builddoctor.smoke.observations import CoreFault, Observations, OpFault, Registrations
from builddoctor.smoke.worker.messages import Op

HOST = {"darwin": "macos", "win32": "windows"}.get(sys.platform, "linux")
HAS_KERNEL = "assert torch._C._dispatch_has_kernel_for_dispatch_key({!r}, {!r})"
MISSPELT_RATIO = 0.8
# Past this many, ops that lack the same kernel are taken to have one cause.
MOST_SEPARATE = 5


def judge_fault(subject: Subject, seen: CoreFault | OpFault) -> Finding:
    if isinstance(seen, OpFault):
        return _of_op(subject, seen)
    fault, device = seen.fault, seen.device
    return BY_ASPECT[fault.aspect].finding(
        subject,
        f"{seen.case} on {device} {fault.text}",
        [seen.member],
        key=f"{released_key(seen.cause)} {kind_of(device)}",
        severity=error_if(not fault.doubtful),
        details={"case": seen.case, **fault.details, "reproducer": fault.code, "devices": [device]},
    )


def _of_op(subject: Subject, seen: OpFault) -> Finding:
    fault, device, op, varied = seen.fault, seen.device, seen.op, seen.variation
    rule, key, message = BY_ASPECT[fault.aspect], op.name, f"{op.name} on {device} {fault.text}"
    details: dict[str, object] = {"op": op.name, "schema": op.schema, **fault.details}
    # A meta kernel's wrong output was released as a wrong result.
    if rule is SMOKE_COMPILE and varied.kind == "meta":
        former = fingerprint(SMOKE_WRONG_RESULT.name, subject.artifact.project, f"{key} meta")
        details[FORMERLY] = {"rule": SMOKE_WRONG_RESULT.name, "fingerprint": former}
        rule = rule if rule.name in subject.selected else SMOKE_WRONG_RESULT
    if rule is SMOKE_WRONG_RESULT:
        key += f" {varied.kind}"
    elif fault.aspect == "sharding":
        key, message = f"{key} sharding {varied.value}", f"{op.name} {fault.text}"
    elif fault.aspect == "claim":
        claim = f"claims every backend ({dispatch.claim(op)})"
        message = f"{op.name} {claim}, but on {device} it {fault.text}"
    # An op that accepts a guess has not shown it to be valid.
    is_plain = bool(seen.sample and seen.sample.is_unconstrained and fault.aspect != "sharding")
    # But both kernels have agreed on this one, and differ now by its layout or by symbolic sizes.
    is_agreed = is_plain and varied.kind == "fake" and varied.value != "static"
    is_fact = fault.any_input or fault.aspect == "claim" or is_agreed or not seen.is_guessed
    details |= {"input": "guessed" if seen.is_guessed else "recorded", "variation": varied.kind}
    details["confirmed"] = (is_fact or is_plain) and not fault.doubtful
    return rule.finding(
        subject,
        message + ("" if is_fact else "; the input was guessed"),
        [seen.member],
        key=key,
        severity=error_if(is_fact and not fault.doubtful),
        details=details | {"reproducer": fault.code, "devices": [device]},
        exact_items=[key],
    )


def judge_registrations(subject: Subject, seen: Observations) -> Iterator[Finding]:
    if (listed := seen.registrations) is None:
        return
    options = subject.options
    defined = [op for op in listed.ops if op.schema]
    for stray in (op for op in listed.ops if not op.schema):
        if stray.name in listed.conditional:
            seen.omit(Omitted.OP, stray.name, "the package defines it, but not on this machine")
            continue
        lacking = [op.name for op in defined if _may_be_meant(op, stray)]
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


def _may_be_meant(op: Op, stray: Op) -> bool:
    """Whether it lacks the stray's kernel, and is no sibling whose name has a word more or less."""
    shorter, longer = sorted((op.name, stray.name), key=len)
    is_sibling = longer.startswith(f"{shorter}_") and longer != f"{shorter}_"
    return op.kernels.keys().isdisjoint(stray.kernels) and not (is_sibling or dispatch.claim(op))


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

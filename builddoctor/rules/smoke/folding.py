"""Fold what guesses have shown, so that the findings that are certain stand out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from builddoctor.model.english import count, listing
from builddoctor.model.findings import Finding, Severity
from builddoctor.rules.fingerprints import fingerprint
from builddoctor.rules.smoke.declarations import SMOKE_DISPATCH_CLAIM

# Past this many, ops with the same fault are taken to have one cause.
MOST_SEPARATE = 3
FAULTS = {
    "smoke-crash": "crash or hang",
    "smoke-dispatch-claim": "claim every backend, but fail on meta or on a device",
    "smoke-out-argument": "mishandle `out`",
    "smoke-wrong-result": "give a wrong result",
    "smoke-undeclared-mutation": "change an argument that is not marked as written",
    "smoke-sharding-rule": "have a wrong sharding rule",
    "smoke-gradient": "have a backward that is wrong or raises",
    "smoke-compile": "have a fake kernel that is wrong or raises",
}
# The faults that are told apart within a rule, when the guess is beyond doubt.
BY_VARIATION = {
    ("smoke-wrong-result", "strides"): "ignore the strides of their input",
    ("smoke-crash", "empty"): "crash with empty input",
}


def folded(findings: Sequence[Finding]) -> Iterator[Finding]:
    """After suppression, so that an ignore entry or a baseline still accepts one op at a time."""
    groups: dict[object, list[Finding]] = defaultdict(list)
    for index, item in enumerate(findings):
        # A false claim does not depend on the input, and is made for all ops in one block.
        may_fold = item.details.get("input") == "guessed" or item.rule == SMOKE_DISPATCH_CLAIM.name
        same = item.artifact, item.rule, item.severity, item.details.get("confirmed"), _fault(item)
        groups[same if may_fold else index].append(item)
    for group in groups.values():
        most = MOST_SEPARATE if group[0].details.get("confirmed") else 1
        yield from group if len(group) <= most else [_whole(group)]


def _fault(finding: Finding) -> str | None:
    variation = finding.details.get("variation") if finding.details.get("confirmed") else None
    return BY_VARIATION.get((finding.rule, str(variation)), FAULTS.get(finding.rule))


def _whole(parts: list[Finding]) -> Finding:
    first, ops = parts[0], list(dict.fromkeys(part.details["op"] for part in parts))
    is_confirmed, fault = first.details["confirmed"], _fault(first)
    how = "" if is_confirmed else " on guessed input, which may be invalid"
    named = listing(ops, 30 if first.severity is Severity.ERROR else 6)
    message = f"{count(len(ops), 'op')} {fault}{how}: {named}"
    if len(ops) == 1:
        message = f"{first.message}; and {count(len(parts) - 1, 'more fault')} of that op"
    places = sorted({at for part in parts for at in part.locations}, key=lambda at: at.path)
    details = {"ops": ops, "confirmed": is_confirmed}
    # One that is certain shows how the others go.
    details |= {"reproducer": first.details["reproducer"]} if is_confirmed else {}
    settle = "" if is_confirmed else ". --tests or --examples would settle it, with valid input"
    return replace(
        first,
        message=message,
        fix=first.fix + settle,
        locations=tuple(places),
        details=details,
        fingerprint=fingerprint(first.rule, "", f"folded {is_confirmed} {first.severity} {fault}"),
        items=tuple(sorted({item for part in parts for item in part.items})),
        parts=tuple(parts),
    )

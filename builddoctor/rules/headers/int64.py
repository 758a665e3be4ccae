"""Code that takes `long` for a 64-bit integer."""

from __future__ import annotations

from collections.abc import Iterator

from builddoctor.artifacts.model import Kind
from builddoctor.cxx import filenames
from builddoctor.cxx.facts import WidthFault
from builddoctor.model.english import listing
from builddoctor.platforms.targets import USUAL_TARGETS
from builddoctor.rules import Finding, Group, Rule, Severity, Sightings, Subject, checks, error_if

INT64_LONG_ASSUMPTION = Rule(
    name="int64-long-assumption",
    families=("headers", "abi"),
    severity=Severity.WARNING,
    summary="Source code takes `long` for `int64_t`, which it is not on some target",
    explanation=(
        "`int64_t` is `long` on 64-bit Linux and Android, and `long long` on macOS, Windows and "
        "32-bit systems; on the last two, `long` has 32 bits. The rule finds assertions that fail, "
        "overloads and specialisations that collide, tensor accessors and pointer casts that use "
        "`long`, shifts past its width, and `%ld` for an `int64_t`, and names the targets whose "
        "`#if` branches reach them. It is an error if one of those is the wheel's own platform "
        "or a `--target`, unless the code is in a macro's body, depends on a build option, or is "
        "in a wheel's file that is not a header."
    ),
    example="static_assert(std::is_same_v<long, int64_t>) under `#ifdef __linux__` fails on armv7.",
    cure="Write int64_t, INT64_C and PRId64 where 64 bits are meant",
)
# For each kind: the verb for one file and for several, and the rest of the sentence.
WORDING = {
    "assertion": ("asserts", "assert", "{}, which is false on {}"),
    "collision": ("defines", "define", "{}, which are one type on {}"),
    "accessor": ("uses", "use", "{} for 64-bit data, but int64_t is another type on {}"),
    "pointer": ("reaches", "reach", "64-bit data through {}, but long has 32 bits on {}"),
    "shift": ("computes", "compute", "{}, but long has 32 bits on {}"),
    "format": ("formats", "format", "64-bit integers with {}, but long has 32 bits on {}"),
}
CURES = {
    "assertion": "Make the assertion and the code that relies on it conditional on LONG_MAX",
    "collision": "Define it for long and for long long, and not for int64_t, which is always one "
    "of them",
    "accessor": "Write int64_t, as in data_ptr<int64_t>()",
    "pointer": "Use a pointer to int64_t",
    "shift": "Shift a 64-bit value, as in 1LL << 40 or INT64_C(1) << 40",
    "format": 'Write "%" PRId64 from <inttypes.h>, or cast to long long for %lld',
}
# These are one file's design. The others are a habit, with one cure wherever it shows.
PER_FILE = ("assertion", "collision")


@checks(INT64_LONG_ASSUMPTION)
def check_long_assumptions(subject: Subject) -> Iterator[Finding]:
    tree = subject.tree
    faults = [(path, each) for path, facts in tree.sources.items() for each in facts.width_faults]
    if not faults:
        return
    promised = {target.name for target in subject.promised_targets}
    judged = promised | {target.name for target in USUAL_TARGETS}
    found = Sightings[tuple[str, str], WidthFault](subject, INT64_LONG_ASSUMPTION)
    for path, fault in faults:
        if hit := tuple(name for name in fault.targets if name in judged):
            # Nothing says that a wheel's .c or .cu file is ever compiled where it is installed.
            is_built = subject.artifact.kind is not Kind.WHEEL or filenames.is_header(path)
            severity = error_if(is_built and not promised.isdisjoint(fault.certain))
            cause = fault.kind, path if fault.kind in PER_FILE else ""
            for place in fault.locations:
                found.add(cause, place, fault._replace(targets=hit), severity=severity)
    yield from map(_finding, found)


def _finding(group: Group[tuple[str, str], WidthFault]) -> Finding:
    kind, path = group.cause
    singular, plural, sentence = WORDING[kind]
    targets = list(dict.fromkeys(name for fault in group.evidence for name in fault.targets))
    code = list(dict.fromkeys(fault.what for fault in group.evidence))
    rest = sentence.format(listing(code, 3), listing(targets, len(targets)))
    return group.finding(
        f"{group.who(singular, plural)} {rest}",
        key=f"{kind} {path} {'error' if group.severity is Severity.ERROR else ''}",
        fix=CURES[kind],
        details={"kind": str(kind), "targets": targets, "code": code},
        items=(place.excerpt or "" for fault in group.evidence for place in fault.locations),
    )

"""Code that takes `long` for a 64-bit integer."""

from __future__ import annotations

from collections.abc import Iterator

from builddoctor.analysis.headers.widths import Widths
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
        "overloads that collide, `std::min` and `std::max` of both types, 64-bit data reached or "
        "held as `long`, shifts and functions of `long` for 64-bit values, narrowing, and `%ld`. "
        "It names the targets whose `#if` branches reach them. It is an error if one of those is "
        "the wheel's own platform or a `--target`, unless only large values go wrong, or the code "
        "is in a macro's body, depends on a build option, or is in a wheel's file that is not a "
        "header. `%ld` in a diagnostic message is a note."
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
    "message": (
        "prints",
        "print",
        "64-bit integers in messages with {}, but long has 32 bits on {}",
    ),
    "open shift": ("computes", "compute", "{} as a 64-bit value, but long has 32 bits on {}"),
    "min-max": ("calls", "call", "{}, whose arguments differ in type on {}"),
    "narrowing": ("stores", "store", "64-bit values in a long ({}), which has 32 bits on {}"),
    "container": ("gives", "give", "{}, of long, as int64_t data, which it is not on {}"),
    "function": ("handles", "handle", "64-bit values with {}, but long has 32 bits on {}"),
}
CURES = {
    "assertion": "Make the assertion and the code that relies on it conditional on LONG_MAX",
    "collision": "Define it for long and for long long, and not for int64_t, which is always one "
    "of them",
    "accessor": "Write int64_t, as in data_ptr<int64_t>()",
    "pointer": "Use a pointer to int64_t",
    "shift": "Shift a 64-bit value, as in 1LL << 40 or INT64_C(1) << 40",
    "format": 'Write "%" PRId64 from <inttypes.h>, or cast to long long for %lld',
    "min-max": "Name the type, as in std::max<int64_t>(0, n)",
    "narrowing": "Declare it with the 64-bit type",
    "container": "Make its elements int64_t, or the project's alias of that",
    "function": "Call the long long form, such as strtoll, __builtin_clzll or PyLong_AsLongLong",
}
CURES |= {"message": CURES["format"], "open shift": CURES["shift"]}
# These are one file's design. The others are a habit, with one cure wherever it shows.
PER_FILE = ("assertion", "collision")
# These go wrong only for values past 32 bits, which the code may never meet.
BY_VALUE = ("open shift", "narrowing", "function")


@checks(INT64_LONG_ASSUMPTION)
def check_long_assumptions(subject: Subject) -> Iterator[Finding]:
    tree = subject.tree
    faults = [(path, each) for path, facts in tree.sources.items() for each in facts.width_faults]
    if tree.sources and subject.reads_headers_fully:
        faults = list(Widths(tree).faults())
    if not faults:
        return
    promised = {target.name for target in subject.promised_targets}
    judged = promised | {target.name for target in USUAL_TARGETS}
    found = Sightings[tuple[str, str], WidthFault](subject, INT64_LONG_ASSUMPTION)
    for path, fault in faults:
        if hit := tuple(name for name in fault.targets if name in judged):
            # Nothing says that a wheel's .c or .cu file is ever compiled where it is installed.
            is_built = subject.artifact.kind is not Kind.WHEEL or filenames.is_header(path)
            is_fact = is_built and fault.kind not in BY_VALUE
            severity = error_if(is_fact and not promised.isdisjoint(fault.certain))
            severity = Severity.NOTE if fault.kind == "message" else severity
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

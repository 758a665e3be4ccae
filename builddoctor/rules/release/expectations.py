"""What `[tool.builddoctor.expect]` demands of a release."""

import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase, translate

from builddoctor.artifacts.model import Kind
from builddoctor.binaries.demangling import qualified_name
from builddoctor.model.english import listing
from builddoctor.model.location import Location
from builddoctor.model.unchecked import Omitted, Unchecked
from builddoctor.rules import Finding, Rule, Severity, Sightings, Subject, checks
from builddoctor.rules.catalogue import Release, checks_release
from builddoctor.rules.fingerprints import fingerprint

EXPECTED_MISSING = Rule(
    name="expected-missing",
    families=("release",),
    severity=Severity.ERROR,
    summary="A file or an op of `[tool.builddoctor.expect]` is not in a wheel",
    explanation=(
        "Each wheel needs a member for each glob of `files`. Each wheel that is run must register "
        "an op for each glob of `ops`; for one that is not run, they are listed as not checked."
    ),
    example='files = ["pkg/include/pkg.h"], and the header was not packed.',
    cure="Mend the build, or take the entry out",
)
TAG_MISSING = Rule(
    name="tag-missing",
    families=("release",),
    severity=Severity.ERROR,
    summary="No wheel of the call has a tag of `[tool.builddoctor.expect]`",
    explanation=(
        "Each glob of `tags` must match a wheel's PYTHON-ABI-PLATFORM. Where each job checks its "
        "own wheels, `merge` keeps this finding only if every report has it."
    ),
    example="The aarch64 job failed, and the other wheels were collected without it.",
    cure="Build the wheel, or take the entry out; to check a part, pass --ignore tag-missing",
)
FORBIDDEN = Rule(
    name="forbidden",
    families=("release",),
    severity=Severity.ERROR,
    summary="A library or a symbol is one that `[tool.builddoctor.expect]` forbids",
    explanation=(
        "`forbidden-libraries` are compared with the names of what is linked or shipped, in any "
        "case. `forbidden-symbols` are compared with imports and exports; a glob with `::` is "
        "compared with C++ names, without their parameters."
    ),
    example='forbidden-libraries = ["libcudart*"] in a build for the CPU.',
    cure="Mend the build, or take the entry out",
)


def _matcher(glob: str) -> Callable[[str], object]:
    return re.compile(translate(glob)).match


def _unmatched(globs: Iterable[str], names: list[str]) -> list[str]:
    return [glob for glob in globs if not any(map(_matcher(glob), names))]


@checks(EXPECTED_MISSING)
def expected_files(subject: Subject) -> Iterator[Finding]:
    artifact, globs = subject.artifact, subject.options.expect.files
    if not globs or artifact.kind is not Kind.WHEEL or not artifact.members:
        return
    paths = [artifact.scheme_path(member)[1] for member in artifact.members.values()]
    if absent := _unmatched(globs, [*artifact.members, *paths]):
        message = f"it has no file for {listing(absent)}"
        yield EXPECTED_MISSING.finding(
            subject, message, [], key="files", details={"files": absent}, exact_items=absent
        )


@checks_release(EXPECTED_MISSING)
def expected_ops(release: Release) -> Iterator[Finding | Unchecked]:
    for wheel in release.wheels if release.options.expect.ops else ():
        label, globs = wheel.artifact.label, release.options.expect.ops
        # An emulator may stop once the wheel has loaded, and any run if it does not load.
        own = (x for x in release.runs if x.artifact == label)
        runs = [x for x in own if x.ops or not (x.emulator or x.failed)]
        names = [x for run in runs for op in run.ops for x in (op, op.partition(".")[0])]
        if not runs:
            reason = "only a run with torch shows which ops a wheel registers"
            yield Unchecked(label, "the expected ops", reason, False, Omitted.OP, ", ".join(globs))
        elif absent := _unmatched(globs, names):
            message = f"it registers no op for {listing(absent)}"
            yield EXPECTED_MISSING.finding(
                wheel, message, [], key="ops", details={"ops": absent}, exact_items=absent
            )


@checks_release(TAG_MISSING)
def expected_tags(release: Release) -> Iterator[Finding]:
    every = (wheel.artifact.tags for wheel in release.wheels)
    tags = [tag for group in every if group for tag in group.expanded]
    source = release.options.config_label
    for glob in release.options.expect.tags if release.wheels else ():
        if _unmatched([glob.lower()], tags):
            yield Finding(
                rule=TAG_MISSING.name,
                severity=TAG_MISSING.severity,
                artifact=source,
                message=f"no wheel has the tag {glob}",
                fix=TAG_MISSING.cure,
                locations=(Location(source),),
                details={"tag": glob},
                fingerprint=fingerprint(TAG_MISSING.name, "", glob.encode().hex()),
            )


@checks(FORBIDDEN)
def forbidden(subject: Subject) -> Iterator[Finding]:
    expect = subject.options.expect
    found = Sightings[tuple[str, str], str](subject, FORBIDDEN)
    for member in subject.artifact.native:
        for binary in member.binaries:
            linked = (name.rpartition("/")[2] for name in (member.name, *binary.needed_names))
            for name in linked if expect.forbidden_libraries else ():
                for glob in expect.forbidden_libraries:
                    if fnmatchcase(name.lower(), glob.lower()):
                        found.add(("libraries", glob), member.name, name)
            for glob in expect.forbidden_symbols:
                if names := _symbols_matching(glob, binary.imported | binary.exports.all):
                    found.add(("symbols", glob), member.name, *names)
    for group in found:
        (kind, glob), names = group.cause, sorted(set(group.evidence))
        verbs = ("is or links", "are or link") if kind == "libraries" else ("has", "have")
        yield group.finding(
            f"{group.who(*verbs)} {listing(names, 3)}, which `{glob}` forbids",
            key=f"{kind} {glob}",
            details={"forbidden": glob, "names": names},
            items=names,
        )


def _symbols_matching(glob: str, symbols: Iterable[str]) -> list[str]:
    if "::" in glob:
        # Demangling is slow, and a mangled name spells out each of its parts but the library's.
        words = (
            set(re.findall(r"\w+", re.sub(r"\[.*?\]", "*", glob))) if "std::" not in glob else ()
        )
        symbols = (qualified_name(x) for x in symbols if all(word in x for word in words))
    return list(filter(_matcher(glob), symbols))

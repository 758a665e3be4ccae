"""Binaries for another machine than the wheel's tag names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from builddoctor.analysis.loading.entries import Role, role_of
from builddoctor.artifacts.model import Artifact, Member
from builddoctor.binaries.facts import Binary, Format
from builddoctor.loaders.loader import Status
from builddoctor.model.english import files, listing
from builddoctor.model.findings import Finding, Severity
from builddoctor.platforms.architectures import vendor_name
from builddoctor.platforms.file_patterns import NAMES_A_PLATFORM
from builddoctor.platforms.systems import EMULATED
from builddoctor.platforms.tags import Platform
from builddoctor.rules.catalogue import Rule, checks
from builddoctor.rules.loading.shared import if_promised, simulation
from builddoctor.rules.subject import Subject

WRONG_ARCHITECTURE = Rule(
    name="wrong-architecture",
    families=("abi", "rpath"),
    severity=Severity.ERROR,
    summary="A binary is not built for the platform in the wheel's tag",
    explanation=(
        "An extension, a library that one needs, or an installed command has no code for a tagged "
        "architecture; a universal2 wheel promises both slices. A helper, or a file with a "
        "counterpart for the right platform, is a note. Another library is a warning, or an error "
        "if the wheel has nothing for its own platform."
    ),
    example="An x86_64 extension in a macosx_11_0_arm64 wheel.",
    cure="Build for the tagged architecture from a clean tree, or correct the tag",
)
NATIVE_IN_PURE_WHEEL = Rule(
    name="native-in-pure-wheel",
    families=("abi",),
    severity=Severity.ERROR,
    summary="A wheel tagged `any` holds code for one platform",
    explanation=(
        "pip installs it everywhere, and it works on one system. An extension module without a "
        "Python fallback, or an installed command, is an error; a library is a warning, and a "
        "helper program a note. Binaries for several platforms are taken to be deliberate."
    ),
    example="array_record_module.so in a py310-none-any wheel.",
    cure="Give the wheel a platform tag (setuptools: declare ext_modules; hatch: infer_tag)",
)


def describe(format_: Format, arch: str) -> str:
    return f"{arch if format_ is Format.ELF else vendor_name(arch)} {format_}"


def _built_for(member: Member) -> str:
    first = member.binaries[0]
    archs = sorted(
        describe(binary.format, binary.arch).rpartition(" ")[0] for binary in member.binaries
    )
    return f"{'+'.join(archs)} {first.format}" + (" for iOS" if first.os_name == "ios" else "")


def _suits(binary: Binary, platform: Platform, arch: str) -> bool:
    same = (binary.format, binary.arch) == (platform.format, arch)
    return binary.managed or (same and binary.os_name in (None, platform.os))


@checks(WRONG_ARCHITECTURE)
def architectures(subject: Subject) -> Iterator[Finding]:
    loaded, artifact = simulation(subject), subject.artifact
    faults: dict[tuple[Member, str], Severity] = {}
    platforms = artifact.tags.platforms if artifact.tags else ()
    for arch, platform in {arch: item for item in platforms for arch in item.archs}.items():
        suited = {m for m in artifact.native if any(_suits(b, platform, arch) for b in m.binaries)}
        stems = {member.basename.partition(".")[0] for member in suited}
        for member in artifact.native:
            if member not in suited:
                severity = _severity(artifact, member, platform, arch, stems)
                faults[member, describe(platform.format, arch)] = severity
    for entry in loaded.entries:
        for edge in loaded.own_edges(entry):
            if edge.status is Status.MISMATCHED and edge.file and not edge.need.optional:
                wanted = describe(entry.loader.system.format, entry.loader.system.arch)
                severity = Severity.WARNING if loaded.why_optional(entry) else Severity.ERROR
                if faults.get((edge.file.member, wanted)) is not Severity.ERROR:
                    faults[edge.file.member, wanted] = if_promised(subject, severity)
    groups = defaultdict(list)
    for (member, wanted), severity in faults.items():
        groups[wanted, severity].append(member)
    for (wanted, severity), members in groups.items():
        built = sorted(set(map(_built_for, members)))
        paths = [member.name for member in members]
        yield WRONG_ARCHITECTURE.finding(
            subject,
            f"{files(paths, 'is', 'are')} {listing(built)}, where {wanted} is needed",
            paths,
            key=f"{wanted} {severity}",
            severity=severity,
            fix="Remove it, unless it is shipped on purpose" if severity is Severity.NOTE else None,
            details={"found": built, "expected": wanted},
        )


def _severity(
    artifact: Artifact, member: Member, platform: Platform, arch: str, suited_stems: set[str]
) -> Severity:
    binary = member.binaries[0]
    role = role_of(member, binary)
    is_command = artifact.scheme_path(member)[0] == "scripts"
    if member.basename.partition(".")[0] in suited_stems and (
        role is not Role.EXTENSION or _has_counterpart(artifact, member)
    ):
        return Severity.NOTE
    if role is Role.EXECUTABLE:
        emulated = EMULATED.get(platform.format, {}).get(arch, ())
        if binary.format is platform.format and binary.arch in emulated:
            return Severity.WARNING if is_command or not suited_stems else Severity.NOTE
        return Severity.ERROR if is_command or not suited_stems else Severity.NOTE
    if role is Role.EXTENSION and binary.python_modules:
        return Severity.WARNING if has_python_fallback(artifact, member) else Severity.ERROR
    if not suited_stems:
        return Severity.ERROR
    deliberate = role is Role.LIBRARY and NAMES_A_PLATFORM.search(member.name.partition("/")[2])
    return Severity.NOTE if deliberate else Severity.WARNING


def _has_counterpart(artifact: Artifact, member: Member) -> bool:
    """The same module in the same directory, or in one named for another platform."""

    def identity(item: Member) -> str:
        return NAMES_A_PLATFORM.sub("", item.name.removesuffix(item.basename)).strip("/_-")

    stem = member.basename.partition(".")[0]
    twins = (m for m in artifact.native if m is not member and m.basename.startswith(f"{stem}."))
    return any(identity(twin) == identity(member) for twin in twins) or bool(
        NAMES_A_PLATFORM.search(member.name.removesuffix(member.basename).partition("/")[2])
    )


def has_python_fallback(artifact: Artifact, member: Member) -> bool:
    directory = member.name.removesuffix(member.basename)
    return f"{directory}{member.basename.partition('.')[0]}.py" in artifact.members


@checks(NATIVE_IN_PURE_WHEEL)
def pure_wheels(subject: Subject) -> Iterator[Finding]:
    artifact = subject.artifact
    if not (artifact.tags and artifact.tags.pure):
        return
    native = [member for member in artifact.native if not member.binaries[0].managed]
    by_severity = defaultdict(list)
    for member in native:
        binary = member.binaries[0]
        role = role_of(member, binary)
        is_command = artifact.scheme_path(member)[0] == "scripts"
        if is_command or (role is Role.EXTENSION and not has_python_fallback(artifact, member)):
            by_severity[Severity.ERROR].append(member)
        else:
            by_severity[Severity.NOTE if binary.executable else Severity.WARNING].append(member)
    for severity, members in by_severity.items():
        # Launchers for other systems do not make a lone extension portable.
        built = set(map(_built_for, members if severity is Severity.ERROR else native))
        if len(built) == 1:
            paths = [member.name for member in members]
            yield NATIVE_IN_PURE_WHEEL.finding(
                subject,
                f"the wheel's tag is `any`, but {files(paths, 'is', 'are')} {built.pop()}",
                paths,
                key=severity,
                severity=severity,
            )

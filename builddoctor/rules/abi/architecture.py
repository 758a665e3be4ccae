"""Binaries for another machine than the wheel's tag names."""

from __future__ import annotations

from collections.abc import Iterator

from builddoctor.analysis.loading.entries import Role, role_of
from builddoctor.analysis.loading.simulation import Simulation
from builddoctor.analysis.loading.usage import Use, offer_the_same
from builddoctor.artifacts.model import Artifact, Member
from builddoctor.binaries.facts import Binary, Format
from builddoctor.loaders.loader import Status
from builddoctor.model.english import listing
from builddoctor.platforms.architectures import vendor_name
from builddoctor.platforms.systems import EMULATED, System
from builddoctor.platforms.tags import Platform
from builddoctor.rules import Finding, Rule, Severity, Sightings, Subject, checks, error_if

WRONG_ARCHITECTURE = Rule(
    name="wrong-architecture",
    families=("abi", "rpath"),
    severity=Severity.ERROR,
    summary="A binary is not built for the platform in the wheel's tag",
    explanation=(
        "An extension, a library that one needs, or an installed command has no code for a tagged "
        "architecture; a universal2 wheel promises both slices, and an iOS one a device or its "
        "simulator. So is a library that Python opens. A helper program, or a file with a "
        "counterpart for the right platform, is a note, and a plug-in a warning."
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


APPLE_PLATFORMS = {
    "ios": " for iOS",
    "ios-simulator": " for the iOS simulator",
    "catalyst": " for Mac Catalyst",
}


def describe(format_: Format, arch: str) -> str:
    return f"{arch if format_ is Format.ELF else vendor_name(arch)} {format_}"


def _built_for(member: Member) -> str:
    first = member.binaries[0]
    archs = sorted(
        describe(binary.format, binary.arch).rpartition(" ")[0] for binary in member.binaries
    )
    return f"{'+'.join(archs)} {first.format}" + APPLE_PLATFORMS.get(first.os_name or "", "")


def _suits(binary: Binary, platform: Platform, arch: str) -> bool:
    same = (binary.format, binary.arch) == (platform.format, arch)
    return binary.managed or (same and binary.os_name in (None, platform.os_name))


@checks(WRONG_ARCHITECTURE)
def architectures(subject: Subject) -> Iterator[Finding]:
    loaded, artifact = subject.loading, subject.artifact
    faults: dict[tuple[Member, str], Severity] = {}
    platforms = artifact.tags.platforms if artifact.tags else ()
    machines = {(item.os_name, arch): item for item in platforms for arch in item.archs}
    for (_, arch), platform in machines.items():
        suited = {m for m in artifact.native if any(_suits(b, platform, arch) for b in m.binaries)}
        for member in artifact.native:
            if member not in suited:
                severity = _severity(loaded, member, System(platform.format, arch), suited)
                faults[member, describe(platform.format, arch)] = severity
    for entry, edge in loaded.links:
        if edge.status is Status.MISMATCHED and edge.file and not edge.need.optional:
            wanted = describe(entry.loader.system.format, entry.loader.system.arch)
            is_promised = loaded.use_of(entry) is Use.DIRECT and not artifact.is_pure
            if faults.get((edge.file.member, wanted)) is not Severity.ERROR:
                faults[edge.file.member, wanted] = error_if(is_promised)
    found = Sightings[str, str](subject, WRONG_ARCHITECTURE)
    for (member, wanted), severity in faults.items():
        found.add(wanted, member.name, _built_for(member), severity=severity)
    for group in found:
        built, is_note = sorted(set(group.evidence)), group.severity is Severity.NOTE
        yield group.finding(
            f"{group.who('is', 'are')} {listing(built)}, where {group.cause} is needed",
            key=f"{group.cause} {group.severity}",
            fix="Remove it, unless it is shipped on purpose" if is_note else None,
            details={"found": built, "expected": group.cause},
        )


def _severity(loaded: Simulation, member: Member, system: System, suited: set[Member]) -> Severity:
    artifact, binary, usage = loaded.artifact, member.binaries[0], loaded.usage
    role = role_of(member, binary)
    if role is Role.EXECUTABLE:
        if any(
            other.basename.removesuffix(".exe") == member.basename.removesuffix(".exe")
            for other in suited
        ):
            return Severity.NOTE
        is_promised = artifact.scheme_path(member)[0] == "scripts" or not suited
        is_emulated = binary.arch in EMULATED.get(system.format, {}).get(system.arch, ())
        is_fact = not (is_emulated and binary.format is system.format)
        return error_if(is_fact) if is_promised else Severity.NOTE
    if any(usage.other_builds(member, system, suited)):
        return Severity.NOTE
    package = loaded.site.own[member].directory
    is_public = role is Role.EXTENSION and loaded.site.find(f"{package}/__init__.py")
    if is_public or not suited or usage.is_named(member, system):
        return Severity.ERROR
    modules = binary.python_modules
    has_counterpart = (
        other.binaries[0].python_modules == modules and offer_the_same(member, other)
        for other in suited
    )
    is_dead_weight = binary.format is not system.format and role is Role.LIBRARY
    return (
        Severity.NOTE
        if is_dead_weight or any(has_counterpart)
        else error_if(role is Role.EXTENSION)
    )


def has_python_fallback(artifact: Artifact, member: Member) -> bool:
    directory = member.name.removesuffix(member.basename)
    return f"{directory}{member.basename.partition('.')[0]}.py" in artifact.members


@checks(NATIVE_IN_PURE_WHEEL)
def pure_wheels(subject: Subject) -> Iterator[Finding]:
    artifact = subject.artifact
    native = [m for m in artifact.native if artifact.is_pure and not m.binaries[0].managed]
    found = Sightings[None, Member](subject, NATIVE_IN_PURE_WHEEL)
    for member in native:
        binary = member.binaries[0]
        severity = Severity.NOTE if binary.executable else Severity.WARNING
        is_module = role_of(member, binary) is Role.EXTENSION
        is_command = artifact.scheme_path(member)[0] == "scripts"
        if is_command or (is_module and not has_python_fallback(artifact, member)):
            severity = Severity.ERROR
        found.add(None, member.name, member, severity=severity)
    for group in found:
        # Launchers for other systems do not make a lone extension portable.
        built = set(map(_built_for, group.evidence if group.severity is Severity.ERROR else native))
        if len(built) == 1:
            message = f"the wheel's tag is `any`, but {group.who('is', 'are')} {built.pop()}"
            yield group.finding(message, key=group.severity)

"""Binaries that need another C library, or a newer system, than the wheel's tag admits."""

from __future__ import annotations

from collections.abc import Iterator

from builddoctor.analysis.loading.entries import Role
from builddoctor.analysis.loading.simulation import Simulation
from builddoctor.analysis.loading.usage import Use
from builddoctor.binaries.facts import Binary, Format
from builddoctor.loaders.loader import Status
from builddoctor.model.english import listing
from builddoctor.platforms import policy
from builddoctor.platforms.systems import libc_of, promises_for, system_of
from builddoctor.platforms.tags import Platform
from builddoctor.rules import Finding, Rule, Severity, Sightings, Subject, checks

WRONG_LIBC = Rule(
    name="wrong-libc",
    families=("abi",),
    severity=Severity.ERROR,
    summary="A binary is linked to another C library than the tag promises",
    explanation=(
        "manylinux means glibc and musllinux means musl. Only a static binary serves both. A file "
        "with a counterpart for the right C library is exempt."
    ),
    example="An executable that needs musl's libc.so, in a wheel also tagged manylinux.",
    cure="Build one wheel for each C library, or link statically",
)
PLATFORM_TOO_NEW = Rule(
    name="platform-too-new",
    families=("abi",),
    severity=Severity.ERROR,
    summary="A binary needs a newer system than the tag promises",
    explanation=(
        "It requires a GLIBC, GLIBCXX, CXXABI or other symbol version that the oldest system of "
        "its manylinux tag lacks, by auditwheel's policies. A macOS deployment target above the "
        "tag is a warning, because dyld often loads the file anyway, and a note within one major "
        "version, which a tag cannot divide. Metal libraries have a deployment target too."
    ),
    example="GLIBC_2.34 under a manylinux_2_24 tag.",
    cure="Build on the system that the tag names, or raise the tag",
)
FIRST_ARM_MACOS = (11, 0)


@checks(WRONG_LIBC)
def c_libraries(subject: Subject) -> Iterator[Finding]:
    binaries = [pair for pair in subject.loading.binaries if pair[1].format is Format.ELF]
    served = {(member.basename.partition(".")[0], libc_of(binary)) for member, binary in binaries}
    found = Sightings[tuple[str, str], str](subject, WRONG_LIBC)
    for member, binary in binaries:
        libc = libc_of(binary)
        for platform in promises_for(binary, subject.artifact.tags):
            # Android's libc.so has the name of musl's.
            agrees = libc == platform.libc or (libc, platform.libc) == ("musl", "bionic")
            has_twin = (member.basename.partition(".")[0], platform.libc) in served
            if libc and platform.libc and not agrees and not has_twin:
                found.add((libc, platform.libc), member.name, platform.tag)
    for group in found:
        (libc, promised), tag = group.cause, group.evidence[0]
        message = f"{group.who('is', 'are')} linked to {libc}, but {tag} promises {promised}"
        yield group.finding(message, key=libc, details={"libc": libc, "tag": tag})


def system_versions(loaded: Simulation, binary: Binary) -> frozenset[str]:
    """The symbol versions that a binary requires of libraries that no wheel here supplies."""
    system = system_of(binary, loaded.artifact.tags)
    return frozenset(
        version
        for library, versions in binary.versions_needed.items()
        if system.libc == "glibc" and system.supplies(library)
        if not loaded.site.named(library) or _is_passed_over(loaded, binary, library)
        for version in versions
    )


def _is_passed_over(loaded: Simulation, binary: Binary, library: str) -> bool:
    """Whether it gets the system's copy of a library that is shipped too."""
    return any(
        loaded.use_of(entry) is Use.DIRECT
        and not any(
            loaded.preloading.how(entry.loader, edge.source, file, library)
            for file in loaded.site.named(library)
        )
        for entry, edge in loaded.links
        if edge.source.binary is binary and edge.need.name == library
        if edge.status is Status.SYSTEM and entry.role is not Role.EXECUTABLE
    )


def oldest_macos(platform: Platform, binary: Binary) -> tuple[int, int]:
    floor = platform.version or (0, 0)
    return max(floor, FIRST_ARM_MACOS) if binary.arch == "aarch64" else floor


@checks(PLATFORM_TOO_NEW)
def symbol_versions(subject: Subject) -> Iterator[Finding]:
    loaded = subject.loading
    found = Sightings[Platform, str](subject, PLATFORM_TOO_NEW)
    for member, binary in loaded.binaries:
        promises = promises_for(binary, subject.artifact.tags)
        platform = next((item for item in promises if item.libc == "glibc"), None)
        if platform and platform.version:
            for version in system_versions(loaded, binary):
                if policy.is_too_new(version, platform.version, binary.arch):
                    found.add(platform, member.name, version)
    for group in found:
        versions = sorted(set(group.evidence), key=policy.split_version)
        newest = listing({policy.split_version(name)[0]: name for name in versions}.values())
        tag, arch = group.cause.tag, group.cause.archs[0]
        enough = policy.oldest_glibc_with(frozenset(versions), arch)
        retag = f", or tag the wheel manylinux_{enough[0]}_{enough[1]}_{arch}" if enough else ""
        yield group.finding(
            f"{group.who('needs', 'need')} {newest}, newer than {tag} promises",
            key="linux",
            fix=f"Build in the {tag} image{retag}",
            details={"versions": versions, "tag": tag},
            exact_items=versions,
        )


@checks(PLATFORM_TOO_NEW)
def deployment_targets(subject: Subject) -> Iterator[Finding]:
    found = Sightings[Platform, tuple[int, int]](subject, PLATFORM_TOO_NEW)
    for member, binary in subject.loading.binaries:
        for platform in promises_for(binary, subject.artifact.tags)[:1]:
            floor = oldest_macos(platform, binary)
            if binary.minimum_os and binary.minimum_os > floor:
                is_minor = platform.os == "macos" and binary.minimum_os[0] == floor[0] > 10
                severity = Severity.NOTE if is_minor else Severity.WARNING
                found.add(platform, member.name, binary.minimum_os, severity=severity)
    tags = subject.artifact.tags
    for name, member in subject.artifact.members.items():
        if (metal := member.contents and member.contents.metal_library) and tags:
            for platform in (x for x in tags.platforms if x.os_name == metal.os_name):
                if metal.minimum_os[0] > max(platform.version or (0, 0), FIRST_ARM_MACOS)[0]:
                    found.add(platform, name, metal.minimum_os, severity=Severity.WARNING)
    for group in found:
        versions = ["{}.{}".format(*version) for version in sorted(set(group.evidence))]
        system, tag = "iOS" if group.cause.os == "ios" else "macOS", group.cause.tag
        yield group.finding(
            f"{group.who('is', 'are')} built for {system} {listing(versions)}, "
            f"newer than {tag} promises",
            key=f"{system} {group.severity is Severity.NOTE}",
            fix="Build all of it with one MACOSX_DEPLOYMENT_TARGET, or raise the tag",
            details={"versions": versions, "tag": tag},
            exact_items=versions,
        )

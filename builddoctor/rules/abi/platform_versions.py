"""Binaries that need another C library, or a newer system, than the wheel's tag admits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from builddoctor.analysis.loading.simulation import Simulation
from builddoctor.binaries.facts import Binary, Format
from builddoctor.model.english import files, listing
from builddoctor.model.findings import Finding, Severity
from builddoctor.platforms import policy
from builddoctor.platforms.systems import libc_of, promises_for, system_of
from builddoctor.platforms.tags import Platform
from builddoctor.rules.catalogue import Rule, checks
from builddoctor.rules.loading.shared import simulation
from builddoctor.rules.subject import Subject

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
        "version, which a tag cannot divide."
    ),
    example="GLIBC_2.34 under a manylinux_2_24 tag.",
    cure="Build on the system that the tag names, or raise the tag",
)
FIRST_ARM_MACOS = (11, 0)


@checks(WRONG_LIBC)
def c_libraries(subject: Subject) -> Iterator[Finding]:
    binaries = [pair for pair in simulation(subject).binaries if pair[1].format is Format.ELF]
    served = {(member.basename.partition(".")[0], libc_of(binary)) for member, binary in binaries}
    groups = defaultdict(set)
    for member, binary in binaries:
        libc = libc_of(binary)
        for platform in promises_for(binary, subject.artifact.tags):
            # Android's libc.so has the name of musl's.
            agrees = libc == platform.libc or (libc, platform.libc) == ("musl", "bionic")
            has_twin = (member.basename.partition(".")[0], platform.libc) in served
            if libc and platform.libc and not agrees and not has_twin:
                groups[libc, platform.libc, platform.tag].add(member.name)
    reported = set()
    for (libc, promised, tag), paths in groups.items():
        if (libc, promised) not in reported:
            reported.add((libc, promised))
            yield WRONG_LIBC.finding(
                subject,
                f"{files(paths, 'is', 'are')} linked to {libc}, but {tag} promises {promised}",
                paths,
                key=libc,
                details={"libc": libc, "tag": tag},
            )


def system_versions(loaded: Simulation, binary: Binary) -> frozenset[str]:
    """The symbol versions that a binary requires of libraries that no wheel here supplies."""
    system = system_of(binary, loaded.artifact.tags)
    return frozenset(
        version
        for library, versions in binary.versions_needed.items()
        if system.libc == "glibc" and system.supplies(library) and not loaded.site.named(library)
        for version in versions
    )


@checks(PLATFORM_TOO_NEW)
def symbol_versions(subject: Subject) -> Iterator[Finding]:
    loaded = simulation(subject)
    groups: defaultdict[Platform, defaultdict[str, set[str]]] = defaultdict(
        lambda: defaultdict(set)
    )
    for member, binary in loaded.binaries:
        promises = promises_for(binary, subject.artifact.tags)
        platform = next((item for item in promises if item.libc == "glibc"), None)
        for version in system_versions(loaded, binary) if platform else ():
            if (
                platform
                and platform.version
                and policy.is_too_new(version, platform.version, binary.arch)
            ):
                groups[platform][version].add(member.name)
    for platform, users in groups.items():
        versions = sorted(users, key=policy.split_version)
        newest = {policy.split_version(version)[0]: version for version in versions}
        paths = set[str]().union(*users.values())
        arch = platform.archs[0]
        enough = policy.oldest_glibc_with(frozenset(versions), arch)
        retag = f", or tag the wheel manylinux_{enough[0]}_{enough[1]}_{arch}" if enough else ""
        yield PLATFORM_TOO_NEW.finding(
            subject,
            f"{files(paths, 'needs', 'need')} {listing(newest.values())}, "
            f"newer than {platform.tag} promises",
            paths,
            key="linux",
            fix=f"Build in the {platform.tag} image{retag}",
            details={"versions": versions, "tag": platform.tag},
        )


@checks(PLATFORM_TOO_NEW)
def deployment_targets(subject: Subject) -> Iterator[Finding]:
    groups = defaultdict(list)
    for member, binary in simulation(subject).binaries:
        for platform in promises_for(binary, subject.artifact.tags)[:1]:
            floor = platform.version or (0, 0)
            floor = max(floor, FIRST_ARM_MACOS) if binary.arch == "aarch64" else floor
            if binary.minimum_os and binary.minimum_os > floor:
                minor = platform.os == "macos" and binary.minimum_os[0] == floor[0] > 10
                groups[platform, minor].append((binary.minimum_os, member.name))
    for (platform, minor), found in groups.items():
        versions = ["{}.{}".format(*version) for version in sorted({pair[0] for pair in found})]
        paths = {path for _, path in found}
        system = "iOS" if platform.os == "ios" else "macOS"
        yield PLATFORM_TOO_NEW.finding(
            subject,
            f"{files(paths, 'is', 'are')} built for {system} {listing(versions)}, "
            f"newer than {platform.tag} promises",
            paths,
            key=f"{system} {minor}",
            severity=Severity.NOTE if minor else Severity.WARNING,
            fix="Build all of it with one MACOSX_DEPLOYMENT_TARGET, or raise the tag",
            details={"versions": versions, "tag": platform.tag},
        )

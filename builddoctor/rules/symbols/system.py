"""Imports from the system that the oldest system of the tag may not have."""

from __future__ import annotations

from collections.abc import Iterator

from builddoctor.analysis.loading.entries import Role
from builddoctor.analysis.loading.usage import Use
from builddoctor.binaries.demangling import qualified_name
from builddoctor.model.english import listing
from builddoctor.platforms import system_symbols
from builddoctor.platforms.systems import promises_for, system_of
from builddoctor.rules import Finding, Rule, Severity, Sightings, Subject, checks, error_if
from builddoctor.rules.abi.platform_versions import oldest_macos

SYSTEM_SYMBOL = Rule(
    name="system-symbol",
    families=("abi", "exports"),
    severity=Severity.ERROR,
    summary="A binary imports a symbol that some system of its tag lacks",
    explanation=(
        "A later glibc or musl added it, and no symbol version says so. It is a warning for one "
        "that a later macOS added to libc++, that musl added from 1.2.5 on, that was in librt or "
        "libresolv before glibc 2.34 while the binary links neither, or that auditwheel lists as "
        "private to some distributions."
    ),
    example="An unversioned strlcpy, from glibc 2.38, in a manylinux_2_28 wheel.",
    cure="Build on the oldest system of the tag, and link with -Wl,-z,defs",
    needs_platform=True,
)
# The musllinux_1_2 images began with Alpine's 1.2.4.
USUAL_MUSL = (1, 2, 4)


def _dotted(release: tuple[int, ...]) -> str:
    return ".".join(map(str, release))


@checks(SYSTEM_SYMBOL)
def c_library(subject: Subject) -> Iterator[Finding]:
    loaded = subject.loading
    found = Sightings[tuple[str, str], tuple[str, tuple[int, ...]]](subject, SYSTEM_SYMBOL)
    for unbound in subject.bindings.unbound:
        entry, system = unbound.entry, unbound.entry.loader.system
        if not system.version or unbound.version:
            continue
        path, linked = unbound.image.file.member.name, {x.need.name for x in unbound.opaque}
        floor = USUAL_MUSL if system.version == USUAL_MUSL[:2] else system.version
        for name in unbound.names:
            added = system_symbols.added_in(system, name)
            home = system_symbols.library_holding(system, name)
            if added > floor and not loaded.exporters(frozenset([name])):
                # A program binds lazily, and a library that is not examined may have its own.
                is_fact = added[:2] > system.version and entry.role is not Role.EXECUTABLE
                is_fact = is_fact and all(map(system.supplies, linked))
                is_fact = is_fact and loaded.use_of(entry) is Use.DIRECT
                found.add((str(system.libc), ""), path, (name, added), severity=error_if(is_fact))
            elif home and home not in linked and entry.role is not Role.EXECUTABLE:
                found.add(("glibc", home), path, (name, ()), severity=Severity.WARNING)
    for group in found:
        (libc, home), names = group.cause, sorted({name for name, _ in group.evidence})
        problem = f"which came with {libc} {_dotted(max(x for _, x in group.evidence))}"
        problem = f"from {home} before glibc 2.34, but links none" if home else problem
        yield group.finding(
            f"{group.who('needs', 'need')} {listing(names)}, {problem}",
            key=f"{libc} {home}",
            fix=f"Link with -l{home.partition('.')[0].removeprefix('lib')}" if home else None,
            details={"mangled": names},
            items=names,
        )


@checks(SYSTEM_SYMBOL)
def private_symbols(subject: Subject) -> Iterator[Finding]:
    found = Sightings[str, str](subject, SYSTEM_SYMBOL)
    for member, binary in subject.loading.binaries:
        system = system_of(binary, subject.artifact.tags)
        for library in sorted(system.private_symbols.keys() & binary.needed_names):
            for name in binary.imported.intersection(system.private_symbols[library]):
                if not subject.loading.shipped(library):
                    found.add(library, member.name, name, severity=Severity.WARNING)
    for group in found:
        names = sorted(set(group.evidence))
        yield group.finding(
            f"{group.who('needs', 'need')} {listing(names)}, which the {group.cause} of some "
            "distributions does not export",
            key=group.cause,
            fix="Use only the library's public interface, or bundle it",
            details={"mangled": names},
            items=names,
        )


@checks(SYSTEM_SYMBOL)
def apple_cxx_library(subject: Subject) -> Iterator[Finding]:
    found = Sightings[str, tuple[tuple[int, ...], str]](subject, SYSTEM_SYMBOL)
    for member, binary in subject.loading.binaries:
        promises = [x for x in promises_for(binary, subject.artifact.tags) if x.os == "macos"]
        if not promises:
            continue
        # A deployment target above the tag has been reported already.
        oldest = max(oldest_macos(promises[0], binary), binary.minimum_os or ())
        groups = (x for x in binary.imports if (x.library or "").startswith("/usr/lib/libc++"))
        for name in (name for group in groups if not group.version for name in group.names.all):
            if first := system_symbols.macos_with(name, oldest):
                found.add(promises[0].tag, member.name, (first, name), severity=Severity.WARNING)
    for group in found:
        names = list(dict.fromkeys(qualified_name(x) for _, x in sorted(group.evidence)[::-1]))
        yield group.finding(
            f"{group.who('needs', 'need')} {listing(names, 3)}, which libc++ has only from macOS "
            f"{_dotted(max(group.evidence)[0])} on, newer than {group.cause} promises",
            key="libc++",
            fix="Build with the SDK's own headers, and without _LIBCPP_DISABLE_AVAILABILITY",
            items=names,
        )

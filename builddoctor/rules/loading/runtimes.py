"""Language runtimes: left out, shipped under their system names, or linked by mistake."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from builddoctor.analysis.loading.entries import Role
from builddoctor.artifacts.model import Kind
from builddoctor.binaries.facts import Format
from builddoctor.loaders.loader import Status
from builddoctor.model.english import files, listing
from builddoctor.model.findings import Finding, Severity
from builddoctor.platforms import interpreter, providers
from builddoctor.platforms.file_patterns import stem
from builddoctor.platforms.providers import Origin
from builddoctor.rules.catalogue import Rule, checks
from builddoctor.rules.loading.shared import if_promised, simulation
from builddoctor.rules.subject import Subject

RUNTIME_NOT_BUNDLED = Rule(
    name="runtime-not-bundled",
    families=("rpath",),
    severity=Severity.WARNING,
    summary="A Visual C++ runtime is needed that Python does not ship",
    explanation=(
        "CPython brings vcruntime140.dll, but not msvcp140.dll or vcomp140.dll. Build machines "
        "have them; a fresh Windows or a container does not. A debug runtime is an error: only "
        "Visual Studio installs one, and it may not be redistributed."
    ),
    example="llvmlite.dll imports MSVCP140.dll, and the wheel has no copy.",
    cure="Bundle it with `delvewheel repair`, or link the runtime statically",
)
LIBRARY_NAME_CLASH = Rule(
    name="library-name-clash",
    families=("rpath",),
    severity=Severity.WARNING,
    summary="A common runtime is shipped under its system name",
    explanation=(
        "A process holds one library of each name. Packages imported later get this copy, which "
        "may be too old for them, and this package gets theirs if they come first."
    ),
    example="pyarrow/msvcp140.dll, or a bundled libstdc++.so.6.",
    cure="Give the copy a unique name, as auditwheel and delvewheel do",
)
LINKS_LIBPYTHON = Rule(
    name="links-libpython",
    families=("rpath",),
    severity=Severity.WARNING,
    summary="A binary links to libpython",
    explanation=(
        "Outside Windows and Android an extension takes Python's symbols from the running "
        "interpreter. Many interpreters have no shared libpython, so the import fails, and with "
        "others a second interpreter is loaded into the process."
    ),
    example="An extension with NEEDED libpython3.12.so.1.0.",
    cure="Do not link it (CMake: Python::Module, not Python::Python)",
)


@checks(RUNTIME_NOT_BUNDLED)
def visual_cxx_runtime(subject: Subject) -> Iterator[Finding]:
    loaded = simulation(subject)
    groups = defaultdict(list)
    for entry in loaded.entries:
        for edge in loaded.own_edges(entry):
            if (
                edge.status is Status.MISSING
                and providers.origin_of(edge.need.name) is Origin.REDISTRIBUTABLE
            ):
                is_debug = providers.DEBUG_RUNTIME.fullmatch(stem(edge.need.name))
                groups[bool(is_debug)].append(edge)
    for debug, edges in groups.items():
        paths = {edge.source.file.member.name for edge in edges}
        names = sorted({edge.need.name.lower() for edge in edges})
        what = "a debug runtime that only Visual Studio has"
        if not debug:
            what = "which neither Python nor Windows ships"
        yield RUNTIME_NOT_BUNDLED.finding(
            subject,
            f"{files(paths, 'needs', 'need')} {listing(names)}, {what}",
            paths,
            key=what,
            severity=if_promised(subject, Severity.ERROR) if debug else None,
            fix="Build in release mode (/MD, not /MDd)" if debug else None,
            details={"libraries": names},
        )


@checks(LIBRARY_NAME_CLASH)
def runtimes_under_system_names(subject: Subject) -> Iterator[Finding]:
    loaded = simulation(subject)
    clashes = {}
    for entry in loaded.entries if subject.artifact.kind is Kind.WHEEL else ():
        for image in entry.loader.images.values() if entry.role is not Role.EXECUTABLE else ():
            name = image.file.name.lower()
            if image.binary.format is not Format.PE:
                name = image.binary.own_name or name
            # On macOS, only an install name that others use too can stand in for their library.
            name = name.removeprefix("@rpath/").removeprefix("/usr/lib/")
            if image.file.artifact is subject.artifact and providers.COMMON_RUNTIME.fullmatch(name):
                clashes[image.file.member.name] = name
    if clashes:
        names = sorted(set(clashes.values()))
        yield LIBRARY_NAME_CLASH.finding(
            subject,
            f"it ships {listing(names)} under the name that other packages load too",
            clashes,
            details={"libraries": names},
        )


@checks(LINKS_LIBPYTHON)
def libpython(subject: Subject) -> Iterator[Finding]:
    loaded = simulation(subject)
    tags = subject.artifact.tags
    any_version = tags and not tags.oldest_python and "none" in tags.abis and not tags.pure
    links = defaultdict(set)
    for entry in loaded.entries:
        for edge in loaded.own_edges(entry) if entry.loader.system.libc != "bionic" else ():
            name = edge.need.name
            dll = interpreter.PYTHON_DLL.fullmatch(name.lower())
            if dll and not (dll["minor"] and any_version and entry.role is Role.LIBRARY):
                continue
            is_own = edge.status is Status.FOUND and entry.role is not Role.EXTENSION
            if (dll or interpreter.LIBPYTHON.search(name)) and not is_own:
                links[name].add(edge.source.file.member.name)
    if links:
        paths = set[str]().union(*links.values())
        yield LINKS_LIBPYTHON.finding(
            subject,
            f"{files(paths, 'links', 'link')} {listing(sorted(links))}, which many Pythons lack",
            paths,
            details={"libraries": sorted(links)},
        )

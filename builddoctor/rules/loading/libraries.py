"""Libraries that will not be found."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from builddoctor.analysis.loading.simulation import Simulation
from builddoctor.binaries.facts import Format
from builddoctor.loaders.loader import Edge, Status
from builddoctor.loaders.search_paths import entry_reaching
from builddoctor.model.english import files, listing
from builddoctor.model.findings import Finding, Severity, Unchecked
from builddoctor.platforms import providers
from builddoctor.platforms.file_patterns import stem
from builddoctor.platforms.interpreter import PYTHON_DLL
from builddoctor.platforms.providers import Origin
from builddoctor.rules.catalogue import Rule, checks
from builddoctor.rules.loading.failures import LinkFailure, judge, precedes_torch
from builddoctor.rules.loading.shared import if_promised, simulation
from builddoctor.rules.subject import Subject

LIBRARY_MISSING = Rule(
    name="library-missing",
    families=("rpath",),
    severity=Severity.ERROR,
    summary="A needed library is in no wheel, and the platform does not promise it",
    explanation=(
        "It loads only where the library happens to be installed, such as on the build machine. "
        "It is a warning where users commonly install the library themselves (OpenMP, MPI, CUDA, "
        "ODBC, FFmpeg), where only a plug-in, an extra or an alternative build needs it, and "
        "where it is delay-loaded; a weak library is a note. A library expected from a declared "
        "requirement or a GPU driver is listed as not checked."
    ),
    example="fbgemm.dll imports libomp140.x86_64.dll, which only Visual Studio installs.",
    cure=(
        "Bundle it (`builddoctor fix --vendor`, or delvewheel), or name it with --external if "
        "users are to install it"
    ),
)
LIBRARY_UNREACHABLE = Rule(
    name="library-unreachable",
    families=("rpath",),
    severity=Severity.ERROR,
    summary="A needed library is shipped, but not where the loader looks",
    explanation=(
        "Each extension, executable and separately opened library is loaded as the real loader "
        "would, with inherited search paths and with what the package's Python loads first. It is "
        "a warning where something else may make it work: another module that loads the library, "
        "or a wrapper that sets the environment for an executable."
    ),
    example="torch/bin/test_shim needs torch/lib/libtorch.so, but its RUNPATH is only $ORIGIN.",
    cure="Add the library's directory to the search path, relative to the file that needs it",
)

LINKER_HOMES = ("/lib/", "/lib32/", "/lib64/", "/usr/lib/", "/usr/lib64/", "/system/")


@checks(LIBRARY_MISSING, LIBRARY_UNREACHABLE)
def libraries(subject: Subject) -> Iterator[Finding | Unchecked]:
    loaded = simulation(subject)
    failures: dict[tuple[str, str], LinkFailure] = {}
    expected: defaultdict[tuple[Status, str], set[str]] = defaultdict(set)
    for entry in loaded.entries:
        for edge in loaded.own_edges(entry):
            if edge.status in (Status.UNCHECKED, Status.EXTERNAL):
                expected[edge.status, edge.note].add(_leaf(edge.need.name))
            elif failure := judge(loaded, entry, edge):
                link = edge.source.file.member.name, edge.need.name
                if link not in failures or failure.severity.rank > failures[link].severity.rank:
                    failures[link] = failure
    causes, users = defaultdict(list), defaultdict(list)
    for path, library in sorted(failures):
        users[library].append(path)
    for (_, library), failure in failures.items():
        causes[_cause(loaded, failure, users[library][0])].append(failure)
    for (status, directory, *_), group in causes.items():
        is_missing = status is Status.MISSING
        yield _missing(subject, group) if is_missing else _unreachable(subject, directory, group)
    for (status, source), names in sorted(expected.items()):
        yield subject.unchecked(listing(sorted(names), 12), _why_unchecked(status, source, names))


@checks(LIBRARY_UNREACHABLE)
def torch_comes_first(subject: Subject) -> Iterator[Finding]:
    loaded = simulation(subject)
    if paths := {entry.member.name for entry in loaded.entries if precedes_torch(loaded, entry)}:
        yield LIBRARY_UNREACHABLE.finding(
            subject,
            f"the package imports {files(paths)} before torch, so libtorch is found only by users "
            "who have imported torch first",
            paths,
            key="before torch",
            severity=Severity.WARNING,
            fix="Import torch in the package before its extension",
        )


@checks(LIBRARY_MISSING)
def dynamic_linkers(subject: Subject) -> Iterator[Finding]:
    users = defaultdict(set)
    for member, binary in simulation(subject).binaries:
        if (
            binary.executable
            and binary.interpreter
            and not binary.interpreter.startswith(LINKER_HOMES)
        ):
            users[binary.interpreter].add(member.name)
    for linker, paths in users.items():
        yield LIBRARY_MISSING.finding(
            subject,
            f"{files(paths, 'names', 'name')} {linker} as dynamic linker, which users lack",
            paths,
            key="dynamic linker",
            severity=if_promised(subject, Severity.ERROR)
            if subject.artifact.tags
            else Severity.WARNING,
            fix="Link with the platform's own toolchain, or run patchelf --set-interpreter",
            details={"libraries": [linker]},
        )


def _why_unchecked(status: Status, source: str, names: set[str]) -> str:
    provider = providers.provider_of(min(names))
    if status is Status.EXTERNAL:
        return "declared external: users supply it"
    if provider and provider.origin is Origin.DRIVER:
        return f"expected from {source}; a smoke test on that GPU would settle it"
    return f"expected from {source}; pass --with WHEEL or --with-deps newest"


def _cause(
    loaded: Simulation, failure: LinkFailure, first_user: str
) -> tuple[Status, str, Severity, str]:
    """One entry cures a directory's libraries. Missing ones go by provider, or by user."""
    edge, severity, excuse = failure
    if edge.file:
        return Status.UNREACHABLE, loaded.site.show(edge.file.directory), severity, _remedy(edge)[1]
    provider = providers.provider_of(edge.need.name)
    if provider and (provider.origin is not Origin.PACKAGE or provider.toolkit):
        return Status.MISSING, "", severity, provider.name
    return Status.MISSING, "", severity, excuse or first_user


def _remedy(edge: Edge) -> tuple[str, str]:
    """Why the loader misses a shipped library, and the cure."""
    assert edge.file
    source, binary, name = edge.source.file, edge.source.binary, edge.need.name
    if edge.file.name.lower() != _leaf(name).lower():
        return (
            "under another name",
            f"Ship {edge.file.name} as {_leaf(name)}: wheels hold no symlinks",
        )
    if binary.format is Format.PE:
        fix = "Put the DLL beside it, or call os.add_dll_directory on its directory before import"
        if binary.executable:
            fix = "Install the executable and its DLLs in one directory"
        return "not in a directory that Windows searches", fix
    unlisted = f"not on its {binary.search_path_tag}"
    if edge.file.scheme != source.scheme and "site" in (edge.file.scheme, source.scheme):
        return unlisted, "No fixed path leads there: put it in the package, behind a console script"
    path = entry_reaching(edge.file.directory, source, binary)
    if binary.format is Format.ELF and "/" in name:
        return "not under that path", f"Give the library a SONAME, and link with -rpath {path}"
    if binary.format is Format.MACHO and not name.startswith("@rpath/"):
        return (
            "not under that path",
            f"Refer to it in {path} (install_name_tool -change), then sign",
        )
    return unlisted, f"Add {path} to its {binary.search_path_tag} (CMake: INSTALL_RPATH)"


def _unreachable(subject: Subject, directory: str, group: list[LinkFailure]) -> Finding:
    edge, severity, excuse = group[0]
    assert edge.file
    paths, names = _paths(group), _names(group)
    owner = edge.file.artifact
    where = "the top directory" if directory == "." else directory
    where += f" of {owner.path.name}" if owner and owner is not subject.artifact else ""
    problem, fix = _remedy(edge)
    problem = problem if len(paths) == 1 else problem.replace(" its ", " their ")
    verb = "is" if len(names) == 1 else "are"
    message = (
        f"{files(paths, 'needs', 'need')} {listing(names)}, which {verb} in {where} but {problem}"
    )
    return LIBRARY_UNREACHABLE.finding(
        subject,
        f"{message}; {excuse}" if excuse else message,
        paths,
        key=f"{directory} {severity}",
        severity=if_promised(subject, severity),
        fix=fix,
        details={**_details(group), "found_in": directory},
    )


def _missing(subject: Subject, group: list[LinkFailure]) -> Finding:
    edge, severity, excuse = group[0]
    paths, names = _paths(group), _names(group)
    provider = providers.provider_of(edge.need.name)
    problem, fix = "neither shipped nor promised by the platform", None
    if provider and provider.origin is Origin.WHEEL:
        supplied = [
            other.path.name for other in subject.companions if other.project == provider.name
        ]
        problem = f"not in {listing(supplied) or 'this build of ' + provider.name}"
        fix = f"Require a build of {provider.name} that has it, or ship a binary that does without"
    elif provider and provider.origin is Origin.COMPILER:
        problem = "not shipped, and found only in a compiler's installation"
    elif PYTHON_DLL.fullmatch(edge.need.name.lower()):
        problem = "not part of the Python that the wheel is tagged for"
        fix = "Build with the release build of the Python that the tag names"
    verb = "is" if len(names) == 1 else "are"
    message = f"{files(paths, 'needs', 'need')} {listing(names)}, which {verb} {problem}"
    return LIBRARY_MISSING.finding(
        subject,
        f"{message}; {excuse}" if excuse else message,
        paths,
        key=" ".join(map(stem, names)),
        severity=if_promised(subject, severity),
        fix=fix,
        details=_details(group),
    )


def _details(group: list[LinkFailure]) -> dict[str, object]:
    searched = dict.fromkeys(place for failure in group for place in failure.edge.searched)
    return {"library": _names(group)[0], "libraries": _names(group), "searched": list(searched)}


def _paths(group: list[LinkFailure]) -> set[str]:
    return {failure.edge.source.file.member.name for failure in group}


def _names(group: list[LinkFailure]) -> list[str]:
    return list(dict.fromkeys(failure.edge.need.name for failure in group))


def _leaf(name: str) -> str:
    return name.rpartition("/")[2]

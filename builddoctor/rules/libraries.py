"""Libraries that will not be found."""

from __future__ import annotations

import difflib
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from builddoctor.binaries.facts import Format
from builddoctor.findings import Finding, Severity, Unchecked
from builddoctor.loaders.entries import Role
from builddoctor.loaders.process import Edge, Status
from builddoctor.loaders.search_paths import entry_reaching, expand
from builddoctor.loaders.simulation import Entry, Simulation
from builddoctor.phrases import files, listing
from builddoctor.platforms import providers
from builddoctor.platforms.interpreter import PYTHON_DLL
from builddoctor.platforms.providers import Source
from builddoctor.rules.catalogue import Rule, checks
from builddoctor.rules.loading import if_promised, simulation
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


class Failure(NamedTuple):
    edge: Edge
    severity: Severity
    # Why it is less than an error.
    excuse: str = ""


@checks(LIBRARY_MISSING, LIBRARY_UNREACHABLE)
def libraries(subject: Subject) -> Iterator[Finding | Unchecked]:
    loaded = simulation(subject)
    failures: dict[tuple[str, str], Failure] = {}
    expected: defaultdict[tuple[Status, str], set[str]] = defaultdict(set)
    for entry in loaded.entries:
        for edge in loaded.own_edges(entry):
            if edge.status in (Status.UNCHECKED, Status.EXTERNAL):
                expected[edge.status, edge.note].add(_leaf(edge.need.name))
            elif _has_failed(edge) or _misspelt_entry(loaded, edge):
                failure = _judge(loaded, entry, edge)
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


def _has_failed(edge: Edge) -> bool:
    if edge.status is Status.MISSING:  # Microsoft's runtime has a rule of its own
        return not providers.is_redistributable(edge.need.name)
    return edge.status is Status.UNREACHABLE


def _misspelt_entry(loaded: Simulation, edge: Edge) -> str | None:
    """The entry that was meant to reach a library which only an earlier import makes available."""
    source, file = edge.source, edge.file
    if edge.status is not Status.PRELOADED or file is None or file.artifact is not loaded.artifact:
        return None
    paths = {
        entry: expand(entry, source.file, source.binary) for entry in source.binary.search_path
    }
    dead = [entry for entry, path in paths.items() if path and not loaded.site.directory(path)]
    meant = entry_reaching(file.directory, source.file, source.binary)
    return next(iter(difflib.get_close_matches(meant, dead, 1, 0.95)), None)


def _why_unchecked(status: Status, source: str, names: set[str]) -> str:
    provider = providers.provider_of(min(names))
    if status is Status.EXTERNAL:
        return "declared external: users supply it"
    if provider and provider.source is Source.DRIVER:
        return f"expected from {source}; a smoke test on that GPU would settle it"
    return f"expected from {source}; pass --with WHEEL or --with-deps newest"


def _judge(loaded: Simulation, entry: Entry, edge: Edge) -> Failure:
    if misspelt := _misspelt_entry(loaded, edge):
        return Failure(edge, Severity.WARNING, f"{misspelt} misses it, though {edge.note}")
    if edge.need.optional and edge.source.binary.format is Format.MACHO:
        return Failure(edge, Severity.NOTE, "it is weakly linked, so its functions will be null")
    if edge.need.optional or _behind_optional(entry, edge):
        return Failure(edge, Severity.WARNING, "it is not needed until it is first used")
    excuses = _missing_excuses if edge.status is Status.MISSING else _unreachable_excuses
    excuse = next(excuses(loaded, entry, edge), None) or loaded.why_optional(entry)
    return Failure(edge, Severity.WARNING, excuse) if excuse else Failure(edge, Severity.ERROR)


def _behind_optional(entry: Entry, edge: Edge) -> bool:
    """Whether only weak or delay-loaded links lead to the file that needs it."""
    if not any(link.need.optional for link in entry.process.edges):
        return False
    required, pending = {entry.process.root}, [entry.process.root]
    while pending:
        fresh = {e.target for e in pending.pop().edges if e.target and not e.need.optional}
        pending += fresh - required
        required |= fresh
    return edge.source not in required


def _missing_excuses(loaded: Simulation, entry: Entry, edge: Edge) -> Iterator[str]:
    name = edge.need.name
    provider = providers.provider_of(name)
    installable = provider is not None and provider.source is Source.PACKAGE
    # Windows has no package manager to supply these, and a fixed path suits only one of macOS's.
    on_windows = edge.source.binary.format is Format.PE and provider not in providers.TOOLKITS
    if installable and not (on_windows or name.startswith("/") or providers.has_repair_hash(name)):
        yield "it works only where users have installed it"
    if provider is None and loaded.is_extra(entry):
        yield "the rest of the package loads without it"
    outside = [place for place in edge.searched if place.startswith("/")]
    if loaded.site.on_disk and any(not loaded.site.is_inside(place) for place in outside):
        yield f"it may be in {listing(outside)}, which is not examined"


def _unreachable_excuses(loaded: Simulation, entry: Entry, edge: Edge) -> Iterator[str]:
    assert edge.file
    metadata = loaded.artifact.metadata
    if providers.is_redistributable(edge.need.name):
        yield "it loads only where Microsoft's redistributable is installed"
    binary = edge.source.binary
    if binary.format is Format.MACHO and "/" not in edge.need.name:
        entries = (expand(item, edge.source.file, binary) for item in binary.search_path)
        if edge.file.directory in (loaded.site.directory(path) for path in entries if path):
            yield "a bare name means the working directory, though dyld may try LC_RPATH too"
    if entry.role is Role.EXECUTABLE:
        if metadata and entry.member.basename.removesuffix(".exe") in metadata.scripts:
            yield "the console script of that name may set the environment for it"
        if wrapper := loaded.code.wrapper_of(entry.member):
            yield f"{wrapper.name} may set the environment for it"
        if edge.source.binary.format is Format.PE and loaded.code.names(entry.member):
            yield "the Python that starts it may set PATH for it"
    elif not loaded.import_order.includes(entry.process.root.file):
        for other in loaded.entries_that_reach(edge.file.member):
            module = other.member.basename.partition(".")[0]
            if entry.role is Role.LIBRARY or loaded.code.imports(module):
                yield f"it loads only after {other.member.basename} has loaded"
                return


def _cause(
    loaded: Simulation, failure: Failure, first_user: str
) -> tuple[Status, str, Severity, str]:
    """One entry cures a directory's libraries. Missing ones go by provider, or by user."""
    edge, severity, excuse = failure
    if edge.file:
        return Status.UNREACHABLE, loaded.site.show(edge.file.directory), severity, _cure(edge)
    provider = providers.provider_of(edge.need.name)
    if provider and (provider.source is not Source.PACKAGE or provider in providers.TOOLKITS):
        return Status.MISSING, "", severity, provider.name
    return Status.MISSING, "", severity, excuse or first_user


def _cure(edge: Edge) -> str:
    assert edge.file
    binary, name = edge.source.binary, edge.need.name
    if binary.format is Format.PE:
        return "Put the DLL beside it, or call os.add_dll_directory on its directory before import"
    if edge.file.scheme != edge.source.file.scheme and "site" in (
        edge.file.scheme,
        edge.source.file.scheme,
    ):
        return "No fixed path leads there: move it into the package, behind a console script"
    path = entry_reaching(edge.file.directory, edge.source.file, binary)
    if edge.file.name != _leaf(name):
        return f"Ship {edge.file.name} as {_leaf(name)}: a wheel cannot hold the symlink"
    if binary.format is Format.ELF and "/" in name:
        return f"Give the library a SONAME and link again, with {path} in the RUNPATH"
    if binary.format is Format.MACHO and not name.startswith("@rpath/"):
        return f"Refer to the library as {path}/NAME (install_name_tool -change), then sign again"
    return f"Add {path} to its {binary.search_path_tag} (CMake: INSTALL_RPATH)"


def _unreachable(subject: Subject, directory: str, group: list[Failure]) -> Finding:
    edge, severity, excuse = group[0]
    assert edge.file
    paths, names = _paths(group), _names(group)
    owner = edge.file.artifact
    where = "the top directory" if directory == "." else directory
    where += f" of {owner.path.name}" if owner and owner is not subject.artifact else ""
    problem = f"not on {'its' if len(paths) == 1 else 'their'} {edge.source.binary.search_path_tag}"
    fix = _cure(edge)
    if edge.source.binary.format is Format.PE:
        problem = "not in a directory that Windows searches"
        if edge.source.binary.executable:
            fix = "Install the executable and its DLLs in one directory"
    elif not fix.startswith(("Add ", "No ")):
        problem = (
            "not under that path" if edge.file.name == _leaf(names[0]) else "under another name"
        )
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


def _missing(subject: Subject, group: list[Failure]) -> Finding:
    edge, severity, excuse = group[0]
    paths, names = _paths(group), _names(group)
    provider = providers.provider_of(edge.need.name)
    problem, fix = "neither shipped nor promised by the platform", None
    if provider and provider.source is Source.WHEEL:
        supplied = [
            other.path.name for other in subject.companions if other.project == provider.name
        ]
        problem = f"not in {listing(supplied) or 'this build of ' + provider.name}"
        fix = f"Require a build of {provider.name} that has it, or ship a binary that does without"
    elif provider and provider.source is Source.COMPILER:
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
        key=" ".join(map(providers.stem, names)),
        severity=if_promised(subject, severity),
        fix=fix,
        details=_details(group),
    )


def _details(group: list[Failure]) -> dict[str, object]:
    searched = dict.fromkeys(place for failure in group for place in failure.edge.searched)
    return {"library": _names(group)[0], "libraries": _names(group), "searched": list(searched)}


def _paths(group: list[Failure]) -> set[str]:
    return {failure.edge.source.file.member.name for failure in group}


def _names(group: list[Failure]) -> list[str]:
    return list(dict.fromkeys(failure.edge.need.name for failure in group))


def _leaf(name: str) -> str:
    return name.rpartition("/")[2]

"""Libraries that will not be found."""

from __future__ import annotations

import difflib
import glob
import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from posixpath import basename

from builddoctor.analysis.loading.entries import Entry, Role
from builddoctor.analysis.loading.failure import LoadFailure
from builddoctor.analysis.loading.simulation import Simulation
from builddoctor.analysis.loading.usage import Use
from builddoctor.analysis.python.steps import Action
from builddoctor.binaries.facts import Format
from builddoctor.loaders.loader import Edge, Status
from builddoctor.loaders.search_paths import entry_reaching, expand
from builddoctor.model.english import files, listing
from builddoctor.model.unchecked import Unchecked
from builddoctor.platforms import providers
from builddoctor.platforms.file_patterns import has_repair_hash, stem
from builddoctor.platforms.interpreter import PYTHON_DLL, ships_with_python
from builddoctor.platforms.providers import Origin
from builddoctor.rules import Finding, Group, Rule, Severity, Sightings, Subject, checks, error_if
from builddoctor.rules.fingerprints import released_key
from builddoctor.rules.loading.failures import LESSER_USES, Judgement, judge

LIBRARY_MISSING = Rule(
    name="library-missing",
    families=("rpath",),
    severity=Severity.ERROR,
    summary="A needed library is in no wheel, and the platform does not promise it",
    explanation=(
        "It loads only where the library happens to be installed, such as on the build machine. "
        "It is a warning where only a plug-in or one of several builds needs it, and where it is "
        "delay-loaded; a weak library is a note. A driver, a vendor's toolkit and a library of a "
        "requirement that there is a way to are listed as not checked."
    ),
    example="fbgemm.dll imports libomp140.x86_64.dll, which only Visual Studio installs.",
    cure=(
        "Bundle it (`builddoctor fix --vendor`, or delvewheel), or name it with --external if "
        "users are to install it"
    ),
    needs_platform=True,
)
LIBRARY_UNREACHABLE = Rule(
    name="library-unreachable",
    families=("rpath",),
    severity=Severity.ERROR,
    summary="A needed library is shipped, but not where the loader looks",
    explanation=(
        "Each extension, executable and separately opened library is loaded as the real loader "
        "would, with inherited search paths and with what the package's Python loads first. It is "
        "a warning for one of several builds, and for an executable whose wrapper may set the "
        "environment. A plug-in is taken to find all that the wheel ships already loaded."
    ),
    example="torch/bin/test_shim needs torch/lib/libtorch.so, but its RUNPATH is only $ORIGIN.",
    cure="Add the library's directory to the search path, relative to the file that needs it",
    needs_platform=True,
)

LINKER_HOMES = ("/lib/", "/lib32/", "/lib64/", "/usr/lib/", "/usr/lib64/", "/system/")
NOT_FOUND = (Status.UNCHECKED, Status.EXTERNAL, Status.MISSING, Status.UNREACHABLE)
# What the links with one cause share, and for each of them: the link, and why it is no error.
Shared = tuple[str, str]
Evidence = tuple[Edge, str]


@checks(LIBRARY_MISSING, LIBRARY_UNREACHABLE)
def libraries(subject: Subject) -> Iterator[Finding | Unchecked]:
    loaded = subject.loading
    worst: dict[tuple[str, str], tuple[Severity, Evidence]] = {}
    expected: defaultdict[Judgement, set[str]] = defaultdict(set)
    for entry, edge in loaded.links:
        if (judgement := _judged(loaded, entry, edge)) is None:
            continue
        link = edge.source.file.member.name, edge.need.name
        if judgement.severity is None:
            if not subject.torch.settles_library(edge.need.name):
                expected[judgement].add(basename(edge.need.name))
        elif link not in worst or judgement.severity.rank > worst[link][0].rank:
            worst[link] = judgement.severity, (edge, judgement.reason)
    # A library that is missing for certain is one cause, whoever else needs it.
    lost = {name: seen for (_, name), (level, seen) in worst.items() if level is Severity.ERROR}
    found = Sightings[Shared, Evidence](subject, LIBRARY_MISSING)
    for (path, library), (severity, (edge, doubt)) in worst.items():
        if library in lost and not (edge.file or lost[library][0].file):
            severity, doubt = Severity.ERROR, ""
        # One entry cures a directory's libraries, and one line declares all that are missing.
        provider, shared = (
            providers.provider_of(library),
            ("", doubt + _absence(subject, edge, [])[0]),
        )
        if edge.file and doubt == LESSER_USES[Use.PLUG_IN]:
            shared = "", doubt
        elif edge.file:
            shared = loaded.site.show(edge.file.directory), _remedy(edge)[1]
        elif provider and provider.origin is not Origin.PACKAGE:
            shared = "", provider.name
        rule = LIBRARY_UNREACHABLE if edge.file else LIBRARY_MISSING
        found.add(shared, path, (edge, doubt), severity=severity, rule=rule)
    yield from map(_finding, found)
    for (_, reason, kind), names in sorted(expected.items()):
        yield subject.unchecked(kind, sorted(names), listing(sorted(names), 12), reason)


def _judged(loaded: Simulation, entry: Entry, edge: Edge) -> Judgement | None:
    """The judgement of a link, unless it is sound or another rule answers for it."""
    if misspelt := _misspelt_entry(loaded, edge):
        return Judgement(Severity.WARNING, f"{misspelt} misses it, though {edge.note}")
    is_runtime = providers.provider_of(edge.need.name) is providers.VISUAL_CXX
    if edge.status not in NOT_FOUND or (edge.status is Status.MISSING and is_runtime):
        return None
    return judge(loaded, LoadFailure.predicted(entry, edge))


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


@checks(LIBRARY_UNREACHABLE)
def frameworks_come_first(subject: Subject) -> Iterator[Finding]:
    loaded = subject.loading
    for framework in providers.FRAMEWORKS:
        name = framework.name
        if paths := {x.member.name for x in loaded.entries if _precedes(loaded, x, framework)}:
            yield LIBRARY_UNREACHABLE.finding(
                subject,
                f"the package imports {files(paths)} before {name}, so lib{name} is found only by "
                f"users who have imported {name} first",
                paths,
                key=released_key("before_framework", name),
                severity=Severity.WARNING,
                fix=f"Import {name} in the package before its extension",
            )


def _precedes(loaded: Simulation, entry: Entry, framework: providers.Provider) -> bool:
    """Whether its package imports an extension before the framework whose libraries it needs."""
    root, site = entry.loader.root, loaded.site
    links = [e for e in root.edges if providers.provider_of(e.need.name) is framework]
    leans = any(edge.status in (Status.PRELOADED, Status.UNCHECKED) for edge in links)
    paths = (expand(item, root.file, root.binary) for item in root.binary.search_path)
    if not leans or any(
        path and site.top_level(path) == framework.install_directory for path in paths
    ):
        return False
    if any(edge.file and edge.file.artifact is loaded.artifact for edge in links):
        return False
    graph = loaded.usage.graph(entry.loader.system)
    for step in graph.around(root.file) if entry.role is Role.EXTENSION else ():
        if root.file in graph.named_by(step):
            return True
        # Any other package may import it in its turn.
        tops = {name.partition(".")[0] for name in step.targets}
        if step.action is Action.IMPORT_OTHER and not tops <= sys.stdlib_module_names:
            break
    return False


@checks(LIBRARY_MISSING)
def dynamic_linkers(subject: Subject) -> Iterator[Finding]:
    found = Sightings[str, None](subject, LIBRARY_MISSING)
    for member, binary in subject.loading.binaries:
        linker = binary.interpreter
        if binary.executable and linker and not linker.startswith(LINKER_HOMES):
            found.add(linker, member.name, severity=error_if(subject.artifact.tags))
    for group in found:
        yield group.finding(
            f"{group.who('names', 'name')} {group.cause} as dynamic linker, which users lack",
            key=released_key("dynamic_linker"),
            fix="Link with the platform's own toolchain, or run patchelf --set-interpreter",
            details={"libraries": [group.cause]},
            items=[group.cause],
        )


def _remedy(edge: Edge) -> tuple[str, str]:
    """Why the loader misses a shipped library, with a slot for `its`, and the cure."""
    assert edge.file
    source, binary, name = edge.source.file, edge.source.binary, edge.need.name
    if edge.file.name.lower() not in (basename(name).lower(), f"{name.lower()}.dll"):
        return (
            "under another name",
            f"Ship {edge.file.name} as {basename(name)}: wheels hold no symlinks",
        )
    if binary.format is Format.PE:
        fix = "Put the DLL beside it, or call os.add_dll_directory on its directory before import"
        if binary.dependent_load_flags:
            flags = f"{binary.dependent_load_flags:#x}"
            return f"not sought under DependentLoadFlags {flags}", "Link without /DEPENDENTLOADFLAG"
        if binary.executable:
            fix = "Install the executable and its DLLs in one directory"
        return "not in a directory that Windows searches", fix
    unlisted = f"not on {{}} {binary.search_path_tag}"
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
    if path in (binary.rpath or ()) and binary.runpath is None and binary.format is Format.ELF:
        return "only on {} RPATH, which this loader ignores", "Link with -Wl,--enable-new-dtags"
    return unlisted, f"Add {path} to its {binary.search_path_tag} (CMake: INSTALL_RPATH)"


def _finding(group: Group[Shared, Evidence]) -> Finding:
    (edge, doubt), site = group.evidence[0], group.subject.loading.site
    names = list(dict.fromkeys(edge.need.name for edge, _ in group.evidence))
    searched = dict.fromkeys(place for edge, _ in group.evidence for place in edge.searched)
    details = {"library": names[0], "libraries": names, "searched": list(searched)}
    fix: str | None
    if edge.file:
        owner, (problem, fix) = edge.file.artifact, _remedy(edge)
        homes = dict.fromkeys(site.show(x.file.directory) for x, _ in group.evidence if x.file)
        directory = next(iter(homes))
        where = listing(("the top directory" if home == "." else home for home in homes), 3)
        where += f" of {owner.path.name}" if owner and owner is not group.subject.artifact else ""
        whose = "its" if len(set(group.places)) == 1 else "their"
        problem = f"in {where} but {problem.format(whose)}"
        key, details["found_in"] = f"{directory} {group.severity}", directory
    else:
        (problem, fix), key = _absence(group.subject, edge, names), " ".join(map(stem, names))
    verb = "is" if len(names) == 1 else "are"
    message = f"{group.who('needs', 'need')} {listing(names)}, which {verb} {problem}"
    message += f"; {doubt}" if doubt else ""
    return group.finding(message, key=key, fix=fix, details=details, items=names)


def _absence(subject: Subject, edge: Edge, names: list[str]) -> tuple[str, str | None]:
    """Why a library is in no wheel, and the cure if it is not the usual one."""
    provider = providers.provider_of(edge.need.name)
    if provider and provider.is_framework:
        given = [other.path.name for other in subject.companions if other.project == provider.name]
        fix = f"Require a build of {provider.name} that has it, or ship a binary that does without"
        return f"not in {listing(given) or 'this build of ' + provider.name}", fix
    if provider and provider.origin is Origin.COMPILER:
        fix = "Bundle it with `delvewheel repair`, or link it statically"
        return "not shipped, and found only in a compiler's installation", fix
    if ships_with_python(edge.need.name, subject.artifact.tags):
        return "in Python's directory", "Start it from a console script that extends PATH"
    if PYTHON_DLL.fullmatch(edge.need.name.lower()):
        fix = "Build with the release build of the Python that the tag names"
        return "not part of the Python that the wheel is tagged for", fix
    if edge.need.name.startswith("@loader_path") or has_repair_hash(edge.need.name):
        return "not in the wheel, though it was bundled", "Pack the wheel with all its libraries"
    globs = [re.sub(r"(?<=\.so)[.\d]+$", "*", glob.escape(basename(name))) for name in names]
    distinct = list(dict.fromkeys(globs))
    fix = (
        "Bundle it (`builddoctor fix --vendor`, or delvewheel). If users are to install it, add to "
        f"[tool.builddoctor]: external = {json.dumps(distinct, ensure_ascii=False)}"
    )
    return "neither shipped nor promised by the platform", fix

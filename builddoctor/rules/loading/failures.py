"""The one judge of a failure to load: where the library could come from, and who uses the file."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from builddoctor.analysis.loading.entries import Entry, Role
from builddoctor.analysis.loading.failure import LoadFailure, Obstacle, RunEvidence
from builddoctor.analysis.loading.simulation import Simulation
from builddoctor.analysis.loading.usage import Use
from builddoctor.analysis.loading.wrappers import wrappers_of
from builddoctor.artifacts.model import Member
from builddoctor.binaries.facts import Format
from builddoctor.loaders.loader import Edge, Status
from builddoctor.loaders.search_paths import expand
from builddoctor.loaders.site import File
from builddoctor.model.english import listing
from builddoctor.model.unchecked import Omitted
from builddoctor.platforms import interpreter, providers
from builddoctor.platforms.providers import Origin
from builddoctor.rules import Severity

LESSER_USES = {
    Use.ALTERNATIVE: "the package can choose another build, which is sound",
    Use.PLUG_IN: "the package's Python opens no file that needs it",
}


class Judgement(NamedTuple):
    """A failure's severity, and why that is less than an error. With none, it goes unchecked."""

    severity: Severity | None
    reason: str = ""
    kind: Omitted = Omitted.LOAD


def judge(loaded: Simulation, failure: LoadFailure, failing: Collection[Member] = ()) -> Judgement:
    """The same questions for what inspection predicts, and for all that is `failing` in a run."""
    run, entry, edge = failure.run, failure.entry, failure.edge
    if unchecked := _supplied_by_others(failure):
        return unchecked
    if run and (unchecked := _this_machine(failure, run)):
        return unchecked
    # A run that sees the package use the file refutes every guess that it does not.
    is_used = run is not None and bool(run.package or run.swallowed)
    if entry and edge and not is_used and (lesser := _not_needed(entry, edge)):
        return lesser
    use = loaded.use_of(entry, failing) if entry and not (run and run.package) else Use.DIRECT
    if use is Use.PLUG_IN and is_used:
        use = Use.DIRECT
    if (
        entry
        and use is Use.PLUG_IN
        and failure.status is Status.UNREACHABLE
        and loaded.is_spare_copy(entry)
    ):
        return Judgement(Severity.NOTE, "only a spare copy of a library is affected")
    if run and use is Use.PLUG_IN and _host_has_it(loaded, failure, run):
        return Judgement(None, "a plug-in, in need of what its host will have loaded")
    if entry and failure.cause.name == "SIGILL" and not is_used and _is_chosen(loaded, entry, use):
        why = "for a newer processor; the package does without it on this one"
        return Judgement(None, why, Omitted.MODULE)
    doubts = [_doubts_of_run(loaded, failure, run)] if run else []
    doubts += [_doubts_of_search(loaded, failure, entry)] if entry and not is_used else []
    reason = next((reason for source in doubts for reason in source), LESSER_USES.get(use))
    return Judgement(Severity.WARNING, reason) if reason else Judgement(Severity.ERROR)


def _is_chosen(loaded: Simulation, entry: Entry, use: Use) -> bool:
    """Whether it is one of several builds, or only native code loads it: that can ask the CPU."""
    is_module = entry.role is Role.EXTENSION and len(loaded.entries) > 1
    is_unnamed = is_module and not loaded.usage.is_named(entry.member, entry.loader.system)
    return use is not Use.DIRECT or is_unnamed


def expectation(edge: Edge) -> Judgement:
    """Why a library from elsewhere is not checked, and what would check it."""
    provider = providers.provider_of(edge.need.name)
    if edge.status is Status.EXTERNAL:
        return Judgement(None, "declared external: users supply it", Omitted.EXTERNAL)
    if provider and edge.note == provider.name and not provider.is_framework:
        reason = f"expected from {provider.name}; a run where that is installed would settle it"
        return Judgement(None, reason, Omitted.DRIVER)
    reason = f"expected from {edge.note}; pass --with WHEEL or --with-deps newest"
    return Judgement(None, reason, Omitted.DEPENDENCY)


def _supplied_by_others(failure: LoadFailure) -> Judgement | None:
    status, edge, run = failure.status, failure.edge, failure.run
    if run is None:
        return expectation(edge) if edge and status in (Status.EXTERNAL, Status.UNCHECKED) else None
    provider = providers.provider_of(library := failure.cause.library or "")
    if status is Status.EXTERNAL:
        return Judgement(None, "declared external: users supply it", Omitted.EXTERNAL)
    if status is Status.SYSTEM:
        return Judgement(None, "the platform promises the library, but this machine lacks it")
    # The requirements are installed, so what one of them holds should have been found.
    is_absent = status is not Status.UNREACHABLE and library not in run.neighbours
    if provider and provider.origin in (Origin.DRIVER, Origin.TOOLKIT) and is_absent:
        return Judgement(
            None, f"in need of {provider.name}, which is not installed here", Omitted.DRIVER
        )
    return None


def _this_machine(failure: LoadFailure, run: RunEvidence) -> Judgement | None:
    """Why a run's failure shows only what this environment lacks."""
    cause, module = failure.cause, run.absent_module
    is_loaders = cause.obstacle in (Obstacle.LIBRARY, Obstacle.SYMBOL)
    if run.raised_in and (module or (is_loaders and failure.entry is None)):
        reason = f"{run.raised_in}, not the wheel's, raises {run.errors[0]}"
        return Judgement(None, reason, Omitted.DEPENDENCY_FAULT)
    # Many extensions leave it to their users to choose a build of the framework.
    if any(module == item.install_directory for item in providers.FRAMEWORKS):
        reason = f"it imports {module}, which is not installed here; install that, or see --python"
        return Judgement(None, reason)
    if run.death and run.death.file:
        reason = f"a file that is not the wheel's {run.death}"
        return Judgement(None, reason, Omitted.DEPENDENCY_FAULT)
    if run.emulator and run.death and run.death.status is None:
        return Judgement(None, f"too slow under {run.emulator}; --case-timeout gives it more")
    if run.emulated and cause.obstacle is Obstacle.VERSION:
        return Judgement(None, f"the sysroot is too old for it: {cause.text}")
    if run.emulated and failure.status in (Status.MISSING, Status.UNCHECKED):
        return Judgement(
            None, "in need of a library that is neither in the wheel nor in the sysroot"
        )
    return None


def _host_has_it(loaded: Simulation, failure: LoadFailure, run: RunEvidence) -> bool:
    """Whether what a plug-in lacks is in the wheel or its requirements, and so may be loaded."""
    cause, edge = failure.cause, failure.edge
    if cause.obstacle is Obstacle.SYMBOL:
        return bool(loaded.exporters(frozenset([cause.name])))
    return bool(edge and edge.status is Status.PRELOADED) or cause.library in run.neighbours


def _not_needed(entry: Entry, edge: Edge) -> Judgement | None:
    if edge.need.optional and edge.source.binary.format is Format.MACHO:
        return Judgement(Severity.NOTE, "it is weakly linked, so its functions will be null")
    if edge.need.optional or _behind_optional(entry, edge):
        return Judgement(Severity.WARNING, "it is not needed until it is first used")
    return None


def _behind_optional(entry: Entry, edge: Edge) -> bool:
    """Whether only weak or delay-loaded links lead to the file that needs it."""
    if not any(link.need.optional for link in entry.loader.edges):
        return False
    required, pending = {entry.loader.root}, [entry.loader.root]
    while pending:
        fresh = {e.target for e in pending.pop().edges if e.target and not e.need.optional}
        pending += fresh - required
        required |= fresh
    return edge.source not in required


def _doubts_of_run(loaded: Simulation, failure: LoadFailure, run: RunEvidence) -> Iterator[str]:
    """Why what failed here may work for users."""
    cause, entry = failure.cause, failure.entry
    if run.works_after:
        yield "users who do so are not affected"
    if run.is_submodule:
        yield from _doubts_of_submodule(loaded, run)
    elif run.package and not run.is_main:
        yield "it is not the wheel's main package"
    if run.deliberate and not (entry and run.package) and _is_for_a_device(loaded):
        yield "its code is for a device that this machine may lack"
    if run.deliberate and run.swallowed:
        yield "it may refuse on purpose"
    older = re.search(r"(?:^|\s)/\S*/([^/\s]+): version `", cause.text)
    if older and loaded.shipped(older[1]):
        yield "this machine's older copy of that library had been loaded first"
    if (
        not run.package
        and cause.obstacle is Obstacle.DEATH
        and (cause.name == "SIGILL" or run.emulated)
    ):
        yield "this processor may lack instructions that it needs"
    if run.emulator and run.death and cause.name != "SIGILL":
        yield f"{run.emulator} may be at fault, so try it on the real thing"
    if entry and entry.role is Role.EXECUTABLE and cause.obstacle is Obstacle.SYMBOL:
        imports = entry.loader.root.binary.imports
        if not any(cause.name in group.names.all for group in imports):
            yield "a library's symbol is bound only if it is called"


def _doubts_of_submodule(loaded: Simulation, run: RunEvidence) -> Iterator[str]:
    # A wrapper is often shipped for each extension that some build has.
    if (run.lost_module or "").rpartition(".")[2].startswith("_") and loaded.artifact.native:
        yield "this build may leave that extension out on purpose"
    elif not (run.lost_module or run.death):
        yield "the package itself can be imported"


def _is_for_a_device(loaded: Simulation) -> bool:
    origins = {providers.origin_of(edge.need.name) for _, edge in loaded.links}
    has_code = any(binary.gpu_code for _, binary in loaded.binaries)
    return has_code or not origins.isdisjoint((Origin.DRIVER, Origin.TOOLKIT))


def _doubts_of_search(loaded: Simulation, failure: LoadFailure, entry: Entry) -> Iterator[str]:
    """Why the loader may find a library all the same, in a way that is not modelled."""
    edge, site = failure.edge, loaded.site
    if entry.role is Role.EXECUTABLE and failure.status in (Status.UNREACHABLE, Status.UNCHECKED):
        yield from (f"{name} may set the environment for it" for name in wrappers_of(loaded, entry))
    if edge is None:
        return
    name, binary = edge.need.name, edge.source.binary
    if failure.run and edge.status is Status.PRELOADED:
        yield edge.note
    if failure.run and edge.status is Status.UNCHECKED and name in failure.run.neighbours:
        yield f"it loads only after {edge.note} is imported"
    if providers.provider_of(name) is providers.VISUAL_CXX:
        yield "it loads only where Microsoft's redistributable is installed"
    if binary.format is Format.PE and interpreter.ships_with_python(name, loaded.artifact.tags):
        yield "a program finds it only where Python's directory is on PATH"
    outside = [
        place for place in edge.searched if place.startswith("/") and not site.follows(place)
    ]
    if outside and site.on_disk and edge.file is None:
        yield f"it may be in {listing(outside)}, which is not examined"
    if edge.file and binary.format is Format.MACHO and "/" not in name:
        entries = (expand(item, edge.source.file, binary) for item in binary.search_path)
        if edge.file.directory in (site.directory(path) for path in entries if path):
            yield "a bare name means the working directory, though dyld may try LC_RPATH too"
    if entry.role is not Role.EXECUTABLE and edge.file:
        yield from _earlier_imports(loaded, entry, edge, edge.file)


def _earlier_imports(loaded: Simulation, entry: Entry, edge: Edge, file: File) -> Iterator[str]:
    """What users may import first, unless importing the package has failed by then."""
    loader, name = entry.loader, edge.need.name
    if file.artifact and loaded.preloading.owner_loads(loader, edge.source, file, name):
        yield f"it loads only after {file.artifact.project or 'that package'} is imported"
    is_module = any(binary.python_modules for binary in file.member.binaries)
    if is_module and loader.answers_to(file, name):
        graph = loaded.usage.graph(loader.system)
        if not any(loader.root.file in graph.named_by(x) for x in graph.around(loader.root.file)):
            yield f"it loads only after {file.name} is imported"

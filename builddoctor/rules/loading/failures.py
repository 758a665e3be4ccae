"""The one judge of a failure to load: whether it is the wheel's fault, and how certainly."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from builddoctor.analysis.loading.entries import Role
from builddoctor.analysis.loading.failure import LoadFailure, Obstacle, RunEvidence
from builddoctor.analysis.loading.simulation import Entry, Simulation
from builddoctor.binaries.facts import Format
from builddoctor.loaders.loader import Edge, Status
from builddoctor.loaders.search_paths import expand
from builddoctor.model.english import listing
from builddoctor.model.lazy_regex import lazy
from builddoctor.model.unchecked import Omitted
from builddoctor.platforms import providers
from builddoctor.platforms.file_patterns import has_repair_hash
from builddoctor.platforms.providers import Origin
from builddoctor.rules import Severity

# A package's own way of saying that the machine lacks something.
ABOUT_THE_MACHINE = lazy(
    r"(?i)\b(?:no|not|n't|unable|failed|missing|requires?)\b.*\b(?:gpus?|cuda|rocm|driver|display)\b"
    r"|\b(?:gpus?|cuda|rocm|driver|display|library)\b.*\b(?:not|unavailable|missing)\b"
    r"|(?:unable to|could ?n.t|cannot|failed to) (?:find|locate) .*lib"
)


class Judgement(NamedTuple):
    """A failure's severity, and why that is less than an error. With none, it goes unchecked."""

    severity: Severity | None
    reason: str = ""
    kind: Omitted = Omitted.LOAD


def judge(loaded: Simulation, failure: LoadFailure) -> Judgement:
    """The same questions, in the same order, for what inspection predicts and what a run shows."""
    run, entry, edge = failure.run, failure.entry, failure.edge
    if unchecked := _supplied_by_others(failure):
        return unchecked
    if run and (reason := next(_this_machine(loaded, failure, run), None)):
        return Judgement(None, reason)
    # A run that sees the package use the file refutes every guess that it does not.
    is_used = run is not None and bool(run.package or run.swallowed)
    if entry and edge and not is_used and (lesser := _not_needed(loaded, entry, edge)):
        return lesser
    doubts = [_doubts_of_library(failure)]
    if run:
        doubts.append(_doubts_of_run(loaded, failure, run))
    if entry and not is_used:
        doubts.append(_doubts_of_use(loaded, failure, entry))
    reason = next((reason for source in doubts for reason in source), None)
    return Judgement(Severity.WARNING, reason) if reason else Judgement(Severity.ERROR)


def _supplied_by_others(failure: LoadFailure) -> Judgement | None:
    status, provider = failure.status, providers.provider_of(failure.cause.library or "")
    if status is Status.EXTERNAL:
        return Judgement(None, "declared external: users supply it", Omitted.EXTERNAL)
    if status is not Status.UNREACHABLE and provider and provider.origin is Origin.DRIVER:
        reason = f"expected from {provider.name}; a smoke test on that GPU would settle it"
        return Judgement(None, reason, Omitted.DRIVER)
    if status is Status.SYSTEM:
        return Judgement(None, "the platform promises the library, but this machine lacks it")
    # In a run the requirements are installed, so it has settled this.
    if status is Status.UNCHECKED and failure.edge and failure.run is None:
        reason = f"expected from {failure.edge.note}; pass --with WHEEL or --with-deps newest"
        return Judgement(None, reason, Omitted.DEPENDENCY)
    return None


def _this_machine(loaded: Simulation, failure: LoadFailure, run: RunEvidence) -> Iterator[str]:
    """Why a run's failure shows only what this environment lacks."""
    cause, entry = failure.cause, failure.entry
    if run.package or entry is None:
        yield from _other_packages(loaded, failure, run)
        return
    builds = loaded.alternatives[entry.member]
    if failure.status is not Status.UNREACHABLE and any(item in run.working for item in builds):
        yield "another build of the same library loads here"
    if run.swallowed:
        return
    if run.emulated and cause.obstacle is Obstacle.VERSION:
        yield f"the sysroot is too old for it: {cause.text}"
    if cause.obstacle is Obstacle.SYMBOL and entry.role is not Role.EXECUTABLE:
        exporter = loaded.exporters(frozenset([cause.name])).get(cause.name)
        if exporter and exporter.member is not entry.member:
            yield "in need of symbols from whichever of the wheel's binaries is the host"
    if cause.library and failure.status in (Status.MISSING, Status.UNCHECKED):
        yield from _absent_here(cause.library, entry, len(builds) > 1, run)


def _absent_here(library: str, entry: Entry, has_builds: bool, run: RunEvidence) -> Iterator[str]:
    """Why a file that the package did not try may lack a library from outside."""
    if run.emulated:
        yield "in need of a library that is neither in the wheel nor on this machine"
    if library in run.neighbours:
        if entry.role is Role.LIBRARY:
            yield "in need of a library that another package must load first"
    elif providers.is_gpu_library(library):
        yield "built for a GPU runtime that this environment lacks"
    is_optional = entry.role is Role.LIBRARY or providers.origin_of(library) is Origin.PACKAGE
    if (has_builds or (is_optional and run.working)) and not has_repair_hash(library):
        yield "optional, and in need of a library that this machine lacks"


def _other_packages(loaded: Simulation, failure: LoadFailure, run: RunEvidence) -> Iterator[str]:
    is_loaders = failure.cause.obstacle in (Obstacle.LIBRARY, Obstacle.SYMBOL)
    if run.raised_in and (run.absent_module or (is_loaders and failure.entry is None)):
        yield f"{run.raised_in}, not the wheel's, raises {run.errors[0]}"
    if (module := run.absent_module) and "." not in module:
        # Many extensions leave it to their users to choose a build of the framework.
        is_framework = any(module == item.install_directory for item in providers.FRAMEWORKS)
        if is_framework or any(providers.resembles(module, x) for x in loaded.artifact.declared):
            yield f"it imports {module}, which is not installed here; install that, or see --python"


def _not_needed(loaded: Simulation, entry: Entry, edge: Edge) -> Judgement | None:
    if edge.status is Status.UNREACHABLE and loaded.is_spare_copy(entry):
        return Judgement(Severity.NOTE, "only a spare copy of a library is affected")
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


def _doubts_of_library(failure: LoadFailure) -> Iterator[str]:
    """Why users may have a library that is not found."""
    name = failure.edge.need.name if failure.edge else failure.cause.library or ""
    provider = providers.provider_of(name)
    if provider is None:
        return
    if failure.status is Status.UNREACHABLE:
        if provider.origin is Origin.REDISTRIBUTABLE:
            yield "it loads only where Microsoft's redistributable is installed"
    elif provider.origin is Origin.PACKAGE and not has_repair_hash(name):
        # Windows has no package manager for these, and a fixed path suits only one of macOS's.
        on_windows = name.lower().endswith(".dll") and not provider.toolkit
        if not (on_windows or name.startswith("/")):
            yield "it works only where users have installed it"


def _doubts_of_run(loaded: Simulation, failure: LoadFailure, run: RunEvidence) -> Iterator[str]:
    """Why what failed here may work for users."""
    cause, entry = failure.cause, failure.entry
    if run.works_after:
        yield "users who do so are not affected"
    if run.package and not run.is_main:
        yield "it is not the wheel's main package"
    if run.deliberate and entry is None and any(map(ABOUT_THE_MACHINE.search, run.errors)):
        yield "it may need more than this machine has"
    older = re.search(r"(?:^|\s)/\S*/([^/\s]+): version `", cause.text)
    if older and loaded.shipped(older[1]):
        yield "this machine's older copy of that library had been loaded first"
    if run.package:
        return
    if cause.obstacle is Obstacle.DEATH and (cause.name == "SIGILL" or run.emulated):
        yield "this processor may lack instructions that it needs"
    if entry and cause.library and failure.status is not Status.UNREACHABLE:
        is_chosen = providers.is_gpu_library(cause.library) and cause.library not in run.neighbours
        is_chosen = is_chosen or len(loaded.alternatives[entry.member]) > 1
        if is_chosen and not has_repair_hash(cause.library):
            yield "it may be meant for other machines"


def _doubts_of_use(loaded: Simulation, failure: LoadFailure, entry: Entry) -> Iterator[str]:
    """Why the package may never load the file as it was loaded here."""
    edge, cause, root = failure.edge, failure.cause, entry.loader.root
    if edge is None:
        is_opened = loaded.code.opens(root.file, by_name=True) or loaded.frameworks_under(entry)
        if entry.role is Role.LIBRARY and not is_opened:
            yield "nothing shows that the package opens it"
        if entry.role is Role.EXECUTABLE:
            yield from _wrappers(loaded, entry)
            is_its_own = any(cause.name in group.names.all for group in root.binary.imports)
            if cause.obstacle is Obstacle.SYMBOL and not is_its_own:
                yield "a library's symbol is bound only if it is called"
    elif edge.status is Status.PRELOADED:
        yield edge.note
    elif failure.status is Status.UNCHECKED:
        yield "another package may load the library first"
    elif failure.status is Status.MISSING:
        yield from _missing_doubts(loaded, entry, edge)
    elif edge.file:
        yield from _unreachable_doubts(loaded, entry, edge)
    yield from filter(None, [loaded.why_optional(entry)])


def _missing_doubts(loaded: Simulation, entry: Entry, edge: Edge) -> Iterator[str]:
    if providers.origin_of(edge.need.name) in (None, Origin.PACKAGE) and loaded.is_extra(entry):
        yield "the rest of the package loads without it"
    outside = [place for place in edge.searched if place.startswith("/")]
    if loaded.site.on_disk and any(not loaded.site.is_inside(place) for place in outside):
        yield f"it may be in {listing(outside)}, which is not examined"


def _unreachable_doubts(loaded: Simulation, entry: Entry, edge: Edge) -> Iterator[str]:
    assert edge.file
    binary = edge.source.binary
    if binary.format is Format.MACHO and "/" not in edge.need.name:
        entries = (expand(item, edge.source.file, binary) for item in binary.search_path)
        if edge.file.directory in (loaded.site.directory(path) for path in entries if path):
            yield "a bare name means the working directory, though dyld may try LC_RPATH too"
    if entry.role is Role.EXECUTABLE:
        yield from _wrappers(loaded, entry)
    else:
        yield from _earlier_imports(loaded, entry, edge)
        yield from _other_hosts(loaded, entry, edge)


def _wrappers(loaded: Simulation, entry: Entry) -> Iterator[str]:
    if entry.member.basename.lower().removesuffix(".exe") in loaded.artifact.commands:
        yield "the console script of that name may set the environment for it"
    if wrapper := loaded.code.wrapper_of(entry.member):
        yield f"{wrapper.name} may set the environment for it"
    if entry.loader.system.format is Format.PE and loaded.code.names(entry.member):
        yield "the Python that starts it may set PATH for it"


def _other_hosts(loaded: Simulation, entry: Entry, edge: Edge) -> Iterator[str]:
    """Why native code may open a library that Python does not, and find its needs."""
    if not loaded.is_extra(entry) or edge.file is None:
        return
    if edge.source.binary.format is Format.PE:
        yield "whatever opens it may have set the directory"
    for host in loaded.entries:
        places = {image.file.directory for image in host.loader.images.values()}
        if host.role is not Role.EXECUTABLE or edge.file.directory not in places:
            continue
        if edge.file.member in host.loader.images or loaded.code.wrapper_of(host.member):
            yield f"it may be for {host.member.basename}, which has that library within reach"


def _earlier_imports(loaded: Simulation, entry: Entry, edge: Edge) -> Iterator[str]:
    """What users may import first, or the package may, in a way that is not followed."""
    assert edge.file
    root = entry.loader.root.file
    if edge.file.artifact and loaded.preloading.owner_loads(
        entry.loader, edge.file, edge.need.name
    ):
        yield f"it loads only after {edge.file.artifact.project or 'that package'} is imported"
    for other in loaded.entries_that_reach(edge.file.member):
        comes_later = loaded.import_order.includes(root, other.member)
        is_imported = loaded.code.imports(other.member.basename.partition(".")[0])
        is_optional = entry.role is Role.LIBRARY and not loaded.opens_on_import(entry)
        if is_optional or (is_imported and not comes_later):
            yield f"it loads only after {other.member.basename} has loaded"

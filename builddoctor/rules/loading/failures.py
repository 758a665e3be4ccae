"""How certain it is that a library which the loader does not find breaks the package."""

from __future__ import annotations

import difflib
import sys
from collections.abc import Iterator
from typing import NamedTuple

from builddoctor.analysis.loading.entries import Role
from builddoctor.analysis.loading.simulation import Entry, Simulation
from builddoctor.binaries.facts import Format
from builddoctor.loaders.loader import Edge, Status
from builddoctor.loaders.search_paths import entry_reaching, expand
from builddoctor.model.english import listing
from builddoctor.model.findings import Severity
from builddoctor.platforms import providers
from builddoctor.platforms.file_patterns import has_repair_hash
from builddoctor.platforms.providers import Origin


class LinkFailure(NamedTuple):
    edge: Edge
    severity: Severity
    # Why it is less than an error.
    excuse: str = ""


def judge(loaded: Simulation, entry: Entry, edge: Edge) -> LinkFailure | None:
    """None for a link that is sound, or that another rule answers for."""
    if misspelt := _misspelt_entry(loaded, edge):
        return LinkFailure(edge, Severity.WARNING, f"{misspelt} misses it, though {edge.note}")
    if not _has_failed(edge):
        return None
    if edge.status is Status.UNREACHABLE and loaded.is_spare_copy(entry):
        return LinkFailure(edge, Severity.NOTE, "only a spare copy of a library is affected")
    if edge.need.optional and edge.source.binary.format is Format.MACHO:
        return LinkFailure(
            edge, Severity.NOTE, "it is weakly linked, so its functions will be null"
        )
    if edge.need.optional or _behind_optional(entry, edge):
        return LinkFailure(edge, Severity.WARNING, "it is not needed until it is first used")
    excuses = _missing_excuses if edge.status is Status.MISSING else _unreachable_excuses
    excuse = next(excuses(loaded, entry, edge), None) or loaded.why_optional(entry)
    return (
        LinkFailure(edge, Severity.WARNING, excuse) if excuse else LinkFailure(edge, Severity.ERROR)
    )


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


def _missing_excuses(loaded: Simulation, entry: Entry, edge: Edge) -> Iterator[str]:
    name = edge.need.name
    provider = providers.provider_of(name)
    installable = provider is not None and provider.origin is Origin.PACKAGE
    # Windows has no package manager to supply these, and a fixed path suits only one of macOS's.
    on_windows = edge.source.binary.format is Format.PE and not (provider and provider.toolkit)
    if installable and not (on_windows or name.startswith("/") or has_repair_hash(name)):
        yield "it works only where users have installed it"
    if (provider is None or installable) and loaded.is_extra(entry):
        yield "the rest of the package loads without it"
    outside = [place for place in edge.searched if place.startswith("/")]
    if loaded.site.on_disk and any(not loaded.site.is_inside(place) for place in outside):
        yield f"it may be in {listing(outside)}, which is not examined"


def _unreachable_excuses(loaded: Simulation, entry: Entry, edge: Edge) -> Iterator[str]:
    assert edge.file
    metadata = loaded.artifact.metadata
    if providers.origin_of(edge.need.name) is Origin.REDISTRIBUTABLE:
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
    else:
        yield from _earlier_imports(loaded, entry, edge)
        yield from _other_hosts(loaded, entry, edge)


def _other_hosts(loaded: Simulation, entry: Entry, edge: Edge) -> Iterator[str]:
    """A library that Python does not open may be opened by native code, on that code's terms."""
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


def precedes_torch(loaded: Simulation, entry: Entry) -> bool:
    """Whether its package imports an extension that cannot find libtorch before importing torch."""
    root, site = entry.loader.root, loaded.site
    links = [e for e in root.edges if providers.provider_of(e.need.name) is providers.TORCH]
    leans = any(edge.status in (Status.PRELOADED, Status.UNCHECKED) for edge in links)
    paths = (expand(item, root.file, root.binary) for item in root.binary.search_path)
    if not leans or any(path and site.top_level(path) == providers.TORCH.name for path in paths):
        return False
    if any(edge.file and edge.file.artifact is loaded.artifact for edge in links):
        return False
    # Any other package may import torch in its turn, and so may a function that is called.
    return (
        entry.role is Role.EXTENSION
        and loaded.import_order.includes(root.file)
        and loaded.import_order.packages_before(root.file) <= sys.stdlib_module_names
        and not loaded.code.mentions(r"(?m)^[ \t]+(?:import|from) torch\b")
    )


def _has_failed(edge: Edge) -> bool:
    if edge.status is Status.MISSING:  # Microsoft's runtime has a rule of its own
        return providers.origin_of(edge.need.name) is not Origin.REDISTRIBUTABLE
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

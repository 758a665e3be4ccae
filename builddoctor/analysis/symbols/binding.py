"""Look up each import as its loader would, and keep what is left over."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from builddoctor.analysis.loading.entries import Entry
from builddoctor.analysis.loading.simulation import Simulation
from builddoctor.binaries.facts import ANY_IMAGE, Binary, Format, Imports
from builddoctor.loaders.loader import Edge, Image, Loader, Status
from builddoctor.loaders.site import File
from builddoctor.platforms.interpreter import ships_with_python
from builddoctor.platforms.providers import provider_of
from builddoctor.platforms.systems import System

MOST_FORWARDS = 16


class Unbound(NamedTuple):
    """Imports that no examined image in their scope exports.

    `opaque` are the libraries in that scope whose exports are not known.
    """

    entry: Entry
    image: Image
    names: frozenset[str]
    scope: tuple[Image, ...]
    opaque: tuple[Edge, ...]
    # The one library that the import names, in Mach-O's two-level namespace and in PE.
    library: Edge | None = None
    version: str | None = None
    # They are Mach-O weak definitions, which any image may supply.
    is_weak: bool = False


class MissingVersion(NamedTuple):
    entry: Entry
    image: Image
    library: str
    version: str
    provider: Image | None


class Bindings:
    """Every import of an artifact's binaries, looked up in the scope that its loader gives."""

    def __init__(self, loaded: Simulation) -> None:
        self._loaded = loaded
        self.unbound: list[Unbound] = []
        self.missing_versions: list[MissingVersion] = []
        self.found_in: defaultdict[File, set[str]] = defaultdict(set)
        # Imports that a file's own dependencies settle need no second look from another entry.
        self._left: dict[Imports, frozenset[str]] = {}
        self._seen: set[object] = set()
        for entry in loaded.entries:
            for image in entry.loader.images.values():
                if image.file.artifact is loaded.artifact:
                    self._bind(entry, image)

    @property
    def counts(self) -> dict[str, int]:
        """For each distribution, how many of its symbols are imported."""
        names: defaultdict[str, set[str]] = defaultdict(set)
        for file, symbols in self.found_in.items():
            owner = file.artifact
            names[(owner.project or owner.path.name) if owner else file.name] |= symbols
        return {owner: len(symbols) for owner, symbols in sorted(names.items()) if symbols}

    def _bind(self, entry: Entry, image: Image) -> None:
        first_time = image.binary not in self._seen
        if not (first_time or any(map(self._is_open, image.binary.imports))):
            return
        links = {edge.need.name: edge for edge in image.edges}
        self._seen.add(image.binary)
        if first_time and entry.loader.system.libc == "glibc":
            self.missing_versions += _missing_versions(entry, image, links)
        for group in image.binary.imports:
            edge = links.get(group.library or "")
            if image.binary.format is Format.ELF:
                if not (edge and edge.target is None and entry.loader.system.libc != "musl"):
                    self._bind_in_process(entry, image, group)
            elif edge is None or group.version == ANY_IMAGE:
                if not (edge and edge.status is Status.SYSTEM):
                    self._bind_in_process(entry, image, group)
            elif first_time:
                self._bind_to_library(entry, image, group, edge)

    def _is_open(self, group: Imports) -> bool:
        """Whether the scope of another entry point could change what becomes of some imports."""
        return bool(self._left.get(group, True))

    def _bind_in_process(self, entry: Entry, image: Image, group: Imports) -> None:
        loader = entry.loader
        if group not in self._left:
            direct = [edge.target for edge in image.edges if edge.target]
            self._left[group] = self._search(group.names.all, direct, group, loader)
        if not self._left[group]:
            return
        scope = tuple(loader.images.values())
        if names := self._search(self._left[group], scope, group, loader):
            opaque = {edge.need.name: edge for edge in loader.edges if edge.target is None}
            key = names, image.binary, frozenset(opaque), entry.role
            if key not in self._seen:
                self._seen.add(key)
                version = group.version if group.version != ANY_IMAGE else None
                edges = tuple(opaque.values())
                is_weak = group.version == ANY_IMAGE
                self.unbound.append(
                    Unbound(entry, image, names, scope, edges, None, version, is_weak)
                )

    def _search(
        self, names: frozenset[str], scope: Iterable[Image], group: Imports, loader: Loader
    ) -> frozenset[str]:
        for provider in scope:
            if not names:
                break
            found = names & provider.binary.exports.all
            if found and loader.system.libc == "musl":
                found -= provider.binary.non_default_exports.all
            elif found and group.library and provider.binary.format is Format.ELF:
                found = _in_version(found, provider.binary, group.version)
            if found:
                self.found_in[provider.file] |= found
                names -= found
        return names

    def _bind_to_library(self, entry: Entry, image: Image, group: Imports, edge: Edge) -> None:
        if edge.status is Status.SYSTEM:
            return
        scope, opaque = _with_reexports(edge)
        names = group.names.all
        for provider in scope:
            found = names & provider.binary.exports.all
            if forwarded := found.intersection(provider.binary.forwarders):
                found -= {name for name in forwarded if not self._forwards(provider, name)}
            self.found_in[provider.file] |= found
            names -= found
        if names:
            self.unbound.append(Unbound(entry, image, names, tuple(scope), tuple(opaque), edge))

    def _forwards(self, provider: Image, name: str) -> bool:
        """Whether a forwarded export may arrive: no library on the way is known to lack it."""
        site, binary = self._loaded.site, provider.binary
        for _ in range(MOST_FORWARDS):
            if name not in binary.forwarders:
                return name in binary.exports.all or any(n.reexported for n in binary.needs)
            library, name = binary.forwarders[name]
            slices = (b for file in site.named(library) for b in site.binaries(file))
            following = next((b for b in slices if b.arch == binary.arch), None)
            if following is None:  # Mach-O names a library that it links, which has its own edge
                return binary.format is not Format.PE or _is_commonly_there(library, binary)
            binary = following
        return False


def _is_commonly_there(dll: str, binary: Binary) -> bool:
    is_systems = System(Format.PE, binary.arch).supplies(dll)
    return is_systems or ships_with_python(dll, None) or provider_of(dll) is not None


def _in_version(names: frozenset[str], provider: Binary, version: str | None) -> frozenset[str]:
    """Those of `names` that are defined in this version, or without any."""
    versioned = provider.versioned_exports.all
    doubtful = [name for name in names if f"{name}@{version}" not in versioned]
    if not doubtful or version not in provider.versions_defined:
        return names  # a version that is absent altogether is reported once, not for each name
    others = provider.versions_defined
    return names - {name for name in doubtful if any(f"{name}@{v}" in versioned for v in others)}


def _missing_versions(
    entry: Entry, image: Image, links: dict[str, Edge]
) -> Iterator[MissingVersion]:
    for library, versions in image.binary.versions_needed.items():
        edge = links.get(library) or next(
            (edge for edge in entry.loader.edges if edge.need.name == library), None
        )
        if edge is None and not entry.loader.system.supplies(library):
            if not any(other.binary.own_name == library for other in entry.loader.images.values()):
                yield MissingVersion(entry, image, library, versions[0], None)
        elif edge and edge.target and (defined := edge.target.binary.versions_defined):
            for version in set(versions).difference(defined):
                yield MissingVersion(entry, image, library, version, edge.target)


def _with_reexports(edge: Edge) -> tuple[list[Image], list[Edge]]:
    scope: list[Image] = []
    opaque, pending = [], [edge]
    while pending:
        link = pending.pop()
        if link.target is None:
            opaque.append(link)
        elif link.target not in scope:
            scope.append(link.target)
            pending += [further for further in link.target.edges if further.need.reexported]
    return scope, opaque

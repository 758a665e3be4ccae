"""Load every entry point of an artifact, each in a process of its own."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from builddoctor.analysis.loading.dependencies import Dependencies
from builddoctor.analysis.loading.entries import Role, alternatives, is_plugin, role_of
from builddoctor.analysis.loading.fallback import Fallback
from builddoctor.analysis.loading.preloading import Preloading
from builddoctor.artifacts.model import Kind, Member
from builddoctor.binaries.facts import Binary, Format
from builddoctor.loaders import loader as processes
from builddoctor.loaders.dyld import Dyld
from builddoctor.loaders.glibc import Glibc
from builddoctor.loaders.loader import Edge, Loader, Status
from builddoctor.loaders.musl import Musl
from builddoctor.loaders.site import File, Site
from builddoctor.loaders.windows import Windows
from builddoctor.platforms import providers
from builddoctor.platforms.systems import is_foreign, system_of

LOADERS: dict[tuple[Format, bool], type[Loader]] = {
    (Format.ELF, False): Glibc,
    (Format.ELF, True): Musl,
    (Format.MACHO, False): Dyld,
    (Format.PE, False): Windows,
}
INSTALLABLE = (providers.Origin.PACKAGE, providers.Origin.REDISTRIBUTABLE)


class Entry(NamedTuple):
    """A binary that is loaded directly, and the model of that loading."""

    member: Member
    role: Role
    loader: Loader


class Simulation:
    """An artifact as its loaders would load it, one entry point at a time."""

    def __init__(self, site: Site, external: Sequence[str]) -> None:
        self.site, self.artifact = site, site.artifact
        self.dependencies = Dependencies(self.site)
        self.preloading = Preloading(site, self.dependencies, functools.cache(self._load_alone))
        self.code, self.import_order = self.preloading.code, self.preloading.import_order
        self.fallback = Fallback(self.preloading, external)
        # The artifact's binaries that are built for its own platform.
        self.binaries = [
            (member, binary)
            for member in (site.artifact.native if site.artifact.kind is not Kind.SDIST else ())
            for binary in member.binaries
            if not is_foreign(binary, site.artifact.tags)
        ]

    @functools.cached_property
    def entries(self) -> list[Entry]:
        """Extensions and executables, then the libraries that those do not load."""
        linked = {
            need.name.rpartition("/")[2].lower() for _, item in self.binaries for need in item.needs
        }

        def turn(pair: tuple[Member, Binary]) -> int:
            if role_of(*pair) is not Role.LIBRARY:
                return 0
            names = pair[0].basename, (pair[1].own_name or "").rpartition("/")[2]
            return 1 if linked.isdisjoint(name.lower() for name in names) else 2

        entries, loaded = [], set[Binary]()
        for member, binary in sorted(self.binaries, key=turn):
            if turn((member, binary)) < 2 or binary not in loaded:
                entries.append(self._enter(member, binary))
                loaded.update(image.binary for image in entries[-1].loader.images.values())
        return entries + list(self._also_opened_by_path(entries))

    def _also_opened_by_path(self, entries: list[Entry]) -> Iterator[Entry]:
        """Libraries without a search path of their own that Python opens directly too."""
        roots = {entry.loader.root.binary for entry in entries}
        leaning = {
            edge.source.binary: edge.source.file
            for entry in entries
            for edge in self.own_edges(entry)
            if edge.target and not edge.source.binary.search_path
            if edge.source.binary.format is not Format.PE and edge.source.binary not in roots
            if not edge.need.name.startswith("@loader_path")
        }
        for binary, file in leaning.items():
            if self.code.opens(file, by_name=True):
                yield self._enter(file.member, binary)

    def entry_for(self, member: Member, binary: Binary) -> Entry:
        """How a binary loads when it is opened by its path, whether or not anything does that."""
        return self._entries_by_root.get(binary) or self._enter(member, binary)

    @functools.cached_property
    def _entries_by_root(self) -> dict[Binary, Entry]:
        return {entry.loader.root.binary: entry for entry in self.entries}

    @functools.cached_property
    def links(self) -> list[tuple[Entry, Edge]]:
        """Each need of the artifact's own binaries, under each entry point that leads to it."""
        return [(entry, edge) for entry in self.entries for edge in self.own_edges(entry)]

    def own_edges(self, entry: Entry) -> Iterator[Edge]:
        """The needs of the artifact's own binaries under an entry point, not a companion's."""
        return (edge for edge in entry.loader.edges if edge.source.file.artifact is self.artifact)

    def shipped(self, library: str) -> bool:
        """Whether the artifact holds a binary with this file name, SONAME or install name."""
        return library in self._shipped

    @functools.cached_property
    def _shipped(self) -> set[str]:
        names = ((member.name, binary.own_name) for member, binary in self.binaries)
        return {name.rpartition("/")[2] for pair in names for name in pair if name}

    def frameworks_under(self, entry: Entry) -> list[providers.Provider]:
        """Those that an entry point links, itself or through the artifact's libraries."""
        return providers.frameworks_of(edge.need.name for edge in self.own_edges(entry))

    def why_optional(self, entry: Entry) -> str | None:
        """Why the package can work although this entry point does not load, if it can."""
        if entry.role is not Role.LIBRARY:
            return None
        if len(self.alternatives[entry.member]) > 1:
            return "only some of several alternative builds are affected"
        if is_plugin(entry.member):
            return "only plug-ins are affected"
        return None

    def is_extra(self, entry: Entry) -> bool:
        """Whether it is a library that importing the package does not open, beside sound ones."""
        return entry.role is Role.LIBRARY and bool(self._sound) and not self.opens_on_import(entry)

    def is_spare_copy(self, entry: Entry) -> bool:
        """Whether it stands where a symlink did, while the library that it copies loads well."""
        identity = entry.loader.root.binary.own_name, entry.member.storage.size
        others = self._sound_libraries.get(identity, set()) - {entry.member}
        return entry.role is Role.LIBRARY and bool(others) and not self.opens_on_import(entry)

    @functools.cached_property
    def _sound_libraries(self) -> dict[tuple[str | None, int], set[Member]]:
        found: dict[tuple[str | None, int], set[Member]] = {}
        for member, image in (pair for item in self._sound for pair in item.loader.images.items()):
            if image.binary.own_name:
                found.setdefault((image.binary.own_name, member.storage.size), set()).add(member)
        return found

    def opens_on_import(self, entry: Entry) -> bool:
        opener = self.code.opens(entry.loader.root.file, by_name=True)
        return opener is not None and opener.basename == "__init__.py"

    @functools.cached_property
    def _sound(self) -> list[Entry]:
        """Those that load into Python's process with nothing of theirs missing."""
        broken = {entry.loader for entry, edge in self.links if _breaks(edge)}
        return [x for x in self.entries if x.role is not Role.EXECUTABLE and x.loader not in broken]

    @functools.cached_property
    def alternatives(self) -> dict[Member, list[Member]]:
        return alternatives(self.artifact.native)

    def entries_that_reach(self, library: Member) -> list[Entry]:
        return self._reaching.get(library, [])

    @functools.cached_property
    def _reaching(self) -> dict[Member, list[Entry]]:
        found: dict[Member, list[Entry]] = {}
        for entry in self._sound:
            for member in entry.loader.images:
                if member is not entry.member or entry.role is Role.EXTENSION:
                    found.setdefault(member, []).append(entry)
        return found

    def exporters(self, names: frozenset[str]) -> dict[str, File]:
        """A binary of the artifact that exports each of `names`, where there is one."""
        found = {name: self._exporters.get(name) for name in names}
        return {name: self.site.own[member] for name, member in found.items() if member}

    @functools.cached_property
    def _exporters(self) -> dict[str, Member]:
        return {name: member for member, binary in self.binaries for name in binary.exports.all}

    def _enter(self, member: Member, binary: Binary) -> Entry:
        loader = self._load(self.site.own[member], binary, self.fallback)
        return Entry(member, role_of(member, binary), loader)

    def _load_alone(self, file: File) -> list[Loader]:
        return [self._load(file, binary, processes.give_up) for binary in file.member.binaries]

    def _load(self, file: File, binary: Binary, fallback: processes.Fallback) -> Loader:
        system = system_of(binary, self.artifact.tags)
        loader = LOADERS[system.format, system.libc == "musl"]
        return loader(self.site, system, file, binary, fallback)


def _breaks(edge: Edge) -> bool:
    is_lost = (
        edge.status is Status.MISSING and providers.origin_of(edge.need.name) not in INSTALLABLE
    )
    return is_lost or edge.status is Status.UNREACHABLE

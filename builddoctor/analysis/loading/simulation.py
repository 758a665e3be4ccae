"""Load every entry point of an artifact, each in a process of its own."""

import functools
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence

from builddoctor.analysis.loading.dependencies import Dependencies
from builddoctor.analysis.loading.entries import Entry, Role, role_of
from builddoctor.analysis.loading.fallback import Fallback
from builddoctor.analysis.loading.preloading import Preloading
from builddoctor.analysis.loading.usage import Usage, Use
from builddoctor.artifacts.model import Kind, Member
from builddoctor.binaries.facts import Binary, Format
from builddoctor.loaders import loader as processes
from builddoctor.loaders.bionic import Bionic
from builddoctor.loaders.dyld import Dyld
from builddoctor.loaders.glibc import Glibc
from builddoctor.loaders.loader import Edge, Loader, Status
from builddoctor.loaders.musl import Musl
from builddoctor.loaders.site import File, Site
from builddoctor.loaders.windows import Windows
from builddoctor.platforms import providers
from builddoctor.platforms.systems import is_foreign, system_of

LOADERS: dict[str | None, type[Loader]] = {
    "glibc": Glibc,
    "musl": Musl,
    "bionic": Bionic,
    Format.MACHO: Dyld,
    Format.PE: Windows,
}
SETTLED = (Status.FOUND, Status.SYSTEM, Status.INTERPRETER)
BROKEN = (Status.MISSING, Status.UNREACHABLE, Status.MISMATCHED, Status.CORRUPT)


class Simulation:
    """An artifact as its loaders would load it, one entry point at a time."""

    def __init__(self, site: Site, external: Sequence[str]) -> None:
        self.site, self.artifact = site, site.artifact
        # The artifact's binaries that are built for its own platform.
        self.binaries = [
            (member, binary)
            for member in (site.artifact.native if site.artifact.kind is not Kind.SDIST else ())
            for binary in member.binaries
            if not is_foreign(binary, site.artifact.tags)
        ]
        self.dependencies, self.usage = Dependencies(site), Usage(site, self.binaries)
        load_alone = functools.cache(self._load_alone)
        self.preloading = Preloading(site, self.dependencies, self.usage, load_alone)
        self.sources, self.fallback = self.usage.sources, Fallback(self.preloading, external)
        self._sound_loaders: dict[Hashable, Loader] = {}

    @functools.cached_property
    def entries(self) -> list[Entry]:
        """Extensions and executables, then the libraries that those do not load."""

        def turn(pair: tuple[Member, Binary]) -> int:
            return 0 if role_of(*pair) is not Role.LIBRARY else 1 + (pair[0] in self.usage.linked)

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
            if not edge.need.name.startswith("@loader_path") and edge.source.file.artifact
        }
        for binary, file in leaning.items():
            graph = self.usage.graph(system_of(binary, self.artifact.tags))
            if graph.is_opened_by_name(file):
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

    def links_to(self, is_wanted: Callable[[str], object]) -> list[tuple[Entry, Edge]]:
        """Those of `links` whose library has a wanted name. Each name is tested once."""
        names = {name for name in self._needed_names if is_wanted(name)}
        return [link for link in self.links if link[1].need.name in names] if names else []

    @functools.cached_property
    def _needed_names(self) -> set[str]:
        return {edge.need.name for _, edge in self.links}

    def own_edges(self, entry: Entry) -> Iterator[Edge]:
        """The needs under an entry point, but for a companion's and the machine's own."""
        images = (image for image in entry.loader.images.values() if self._is_own(image.file))
        return (edge for image in images for edge in image.edges)

    def _is_own(self, file: File) -> bool:
        if file.artifact is None:  # it lies beside the artifact, unless a build links it by path
            return self.site.build_tree is None or self.site.is_inside(file.path)
        return file.artifact is self.artifact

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

    def use_of(self, entry: Entry, failing: Collection[Member] = ()) -> Use:
        """Who uses an entry point. Beside those with a broken link, `failing` are not sound."""
        loader = entry.loader
        if not self.usage.is_direct(entry.member, loader.root.binary, loader.system):
            return Use.PLUG_IN
        if entry.role is Role.EXECUTABLE:
            return Use.DIRECT
        sound = {x for x, item in self.binaries if item.arch == loader.system.arch}
        sound -= {*self._broken, *failing}
        has_other = any(self.usage.other_builds(entry.member, loader.system, sound))
        return Use.ALTERNATIVE if has_other else Use.DIRECT

    def is_spare_copy(self, entry: Entry) -> bool:
        """Whether it stands where a symlink did, while the library that it copies loads well."""
        identity = entry.loader.root.binary.own_name, entry.member.storage.size
        return identity[0] is not None and identity in self._sound_libraries

    @functools.cached_property
    def _sound_libraries(self) -> set[tuple[str | None, int]]:
        loaders = (entry.loader for entry in self.entries if entry.member not in self._broken)
        images = (pair for loader in loaders for pair in loader.images.items())
        return {(image.binary.own_name, member.storage.size) for member, image in images}

    @functools.cached_property
    def _broken(self) -> set[Member]:
        links = [(entry, edge) for entry, edge in self.links if _breaks(edge)]
        # A library that lacks one of its own is no sound build, whoever links it.
        lacking = {edge.source.file.member for _, edge in links if edge.status is Status.MISSING}
        return lacking | {entry.member for entry, _ in links}

    def exporters(self, names: frozenset[str]) -> dict[str, File]:
        """A binary of the artifact that exports each of `names`, where there is one."""
        found = {name: self._exporters.get(name) for name in names}
        return {name: self.site.own[member] for name, member in found.items() if member}

    @functools.cached_property
    def _exporters(self) -> dict[str, Member]:
        return {name: member for member, binary in self.binaries for name in binary.exports.all}

    def _enter(self, member: Member, binary: Binary) -> Entry:
        file = self.site.own[member]
        # Hundreds of extensions may link the same hundreds of libraries.
        is_plain = binary.python_modules and not binary.executable
        is_plain = is_plain and member not in self.usage.linked
        search = (binary.format, binary.arch, binary.needs, binary.rpath, binary.runpath)
        key = (
            file.directory,
            search,
            binary.dependent_load_flags,
            system_of(binary, self.artifact.tags),
        )
        if is_plain and key in self._sound_loaders:
            loader = self._sound_loaders[key].for_twin(file, binary)
        else:
            loader = self._load(file, binary, self.fallback)
            if is_plain and all(edge.status in SETTLED for edge in loader.edges):
                self._sound_loaders[key] = loader
        return Entry(member, role_of(member, binary), loader)

    def _load_alone(self, file: File) -> list[Loader]:
        return [self._load(file, binary, processes.give_up) for binary in self.site.binaries(file)]

    def _load(self, file: File, binary: Binary, fallback: processes.Fallback) -> Loader:
        system = system_of(binary, self.artifact.tags)
        loader = LOADERS[system.libc or system.format]
        return loader(self.site, system, file, binary, fallback)


def _breaks(edge: Edge) -> bool:
    is_runtime = providers.provider_of(edge.need.name) is providers.VISUAL_CXX
    return edge.status in BROKEN and not (edge.need.optional or is_runtime)

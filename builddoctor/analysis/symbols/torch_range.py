"""The torch releases with which an artifact loads, by the index of their exports."""

from __future__ import annotations

import functools
import itertools
import operator
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from packaging.utils import canonicalize_name

from builddoctor.analysis.loading.entries import Entry, Role
from builddoctor.analysis.loading.simulation import Simulation
from builddoctor.analysis.loading.usage import SYSTEMS, Use
from builddoctor.analysis.symbols import spelling
from builddoctor.analysis.symbols.binding import Bindings, Unbound
from builddoctor.artifacts import requirements
from builddoctor.artifacts.model import Artifact, Member
from builddoctor.binaries.facts import Binary, Format
from builddoctor.loaders.loader import Edge, Status
from builddoctor.model.english import listing
from builddoctor.model.lazy_regex import lazy
from builddoctor.platforms import providers
from builddoctor.platforms.file_patterns import stem
from builddoctor.platforms.providers import TORCH
from builddoctor.platforms.torch_index import TorchBuild, TorchIndex, torch_index

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet

OUTERMOST_NAME = lazy(r"_Z(?P<nested>NK?)?(?P<length>\d{1,4})")


class TorchRequirement(NamedTuple):
    specifier: SpecifierSet
    is_optional: bool

    def __str__(self) -> str:
        return f"{TORCH.name}{self.specifier}"


class Lack(NamedTuple):
    """What one build does not export to a member, which an entry point loads."""

    entry: Entry
    member: Member
    symbols: frozenset[str]


def requirement_of(artifact: Artifact) -> TorchRequirement | None:
    """What it requires of torch on its own platform, or else under its first extra that does."""
    declared = artifact.metadata.requirements if artifact.metadata else ()
    on_torch = [item for item in declared if canonicalize_name(item.name) == TORCH.name]
    if found := requirements.applying(on_torch, requirements.marker_environment(artifact.tags)):
        return TorchRequirement(
            functools.reduce(operator.and_, (x.specifier for x in found)), False
        )
    optional = (TorchRequirement(x.specifier, True) for x in on_torch if "extra" in str(x.marker))
    return next(optional, None)


def leads_into_torch(search_path: str) -> bool:
    return f"/{TORCH.install_directory}/" in search_path


def _is_to_torch(edge: Edge) -> bool:
    return edge.status is Status.UNCHECKED and providers.provider_of(edge.need.name) is TORCH


class TorchRange:
    """An artifact against each indexed build for its platform and Python, if torch is not given."""

    provider = TORCH

    def __init__(self, loaded: Simulation, bindings: Bindings) -> None:
        self._loaded, self._bindings = loaded, bindings
        self.requirement = requirement_of(loaded.artifact)
        self._linked: defaultdict[Entry, frozenset[str]] = defaultdict(frozenset)
        for entry, edge in loaded.links_to(lambda name: providers.provider_of(name) is TORCH):
            if _is_to_torch(edge):
                self._linked[entry] |= {stem(edge.need.name)}

    @cached_property
    def _index(self) -> TorchIndex | None:
        tags, binaries = self._loaded.artifact.tags, self._loaded.binaries
        platforms = {(x.os, x.libc or "glibc") for x in tags.platforms} if tags else set()
        formats = {x.loader.system.format for x in self._linked} or {x.format for _, x in binaries}
        is_usual = all(os in SYSTEMS.values() and libc == "glibc" for os, libc in platforms)
        return torch_index(SYSTEMS[formats.pop()]) if is_usual and len(formats) == 1 else None

    @cached_property
    def builds(self) -> list[TorchBuild]:
        """Those that it could be installed beside, and that are made for its kind of GPU."""
        archs = {entry.loader.system.arch for entry in self._linked}
        archs = archs or {binary.arch for _, binary in self._loaded.binaries}
        minors = {minor for _, minor in self._loaded.artifact.pythons}
        # The index has nothing to say of an entry point that needs ROCm's libraries.
        needed = set(self._linked.values()) or {frozenset()}
        fitting = (
            build
            for build in (self._index.builds if self._index else ())
            if build.arch in archs and not minors.isdisjoint(build.pythons)
            if any(names <= build.libraries.keys() for names in needed)
        )
        return sorted(fitting, key=lambda build: [*map(int, build.version.split("."))])

    @cached_property
    def admitted(self) -> list[TorchBuild]:
        wanted = self.requirement
        return [x for x in self.builds if wanted is None or x.version in wanted.specifier]

    @cached_property
    def is_judged(self) -> bool:
        """Whether the index has builds that the artifact is meant for."""
        if not (self._linked and self.admitted):
            return False
        # A local version marks a wheel for another index's torch, whose ABI may differ.
        metadata = self._loaded.artifact.metadata
        return bool(self.sound) or not (metadata and "+" in metadata.version)

    @property
    def is_expected(self) -> bool:
        """Whether installing the artifact brings a torch, and none is given."""
        return TORCH.name in self._loaded.dependencies.outstanding

    @property
    def alone_brings_cuda(self) -> bool:
        return providers.CUDA.brought_by(self._loaded.dependencies.outstanding) == [TORCH.name]

    def settles_library(self, name: str) -> bool:
        is_torchs = providers.provider_of(name) is TORCH and self.is_judged
        return is_torchs and any(stem(name) in build.libraries for build in self.admitted)

    def disowns(self, name: str, importer: Binary) -> bool:
        """Whether a C++ symbol is plainly the artifact's own, and in no build of torch."""
        start = OUTERMOST_NAME.match(name)
        if not (start and self.is_judged and self._index) or self._index.home_of(name):
            return False
        # The libraries that torch links in turn are not indexed, and have namespaces of their own.
        end = start.end() + int(start["length"])
        scope = name[start.start("length") : end]
        is_own = any(importer.exports.starting_with(x + scope) for x in ("_ZN", "_ZNK"))
        return is_own or not start["nested"]

    @property
    def settled_symbols(self) -> set[str]:
        return {name for *_, names in self._masks for name in names} if self.is_judged else set()

    @cached_property
    def _masks(self) -> list[tuple[Unbound, int, frozenset[str]]]:
        rows = []
        for unbound in self._bindings.unbound:
            by_mask = defaultdict(set)
            for name, mask in self._look_up(unbound):
                by_mask[mask].add(name)
            rows += [(unbound, mask, frozenset(names)) for mask, names in by_mask.items()]
        return rows

    def _look_up(self, unbound: Unbound) -> Iterator[tuple[str, int]]:
        """Each import that is torch's, with the bits of the builds that do not fail on it."""
        linked, index = self._linked.get(unbound.entry), self._index
        if not (linked and index) or (unbound.library and not _is_to_torch(unbound.library)):
            return
        arch = unbound.entry.loader.system.arch
        own = [x for x in self.builds if x.arch == arch and linked <= x.libraries.keys()]
        if not any(build in self.admitted for build in own):
            return
        unconcerned, reach = ~sum(build.bit for build in own), _reach(unbound, linked, own)
        has_others = not unbound.library and any(map(_may_extend_torch, unbound.opaque))
        for name in unbound.names:
            if providers.CXX_RUNTIME.owns(name):
                continue
            homes = index.home_of(name)
            mask = functools.reduce(operator.or_, (homes[x] & reach[x] for x in homes), 0)
            is_named_so = TORCH.owns(name)
            if is_named_so and spelling.is_wrong_accessor(name, unbound.image.binary, TORCH):
                continue
            # torch also exports what others do, such as BLAS, and plug-ins add to its namespaces.
            is_torchs = (is_named_so or _names_torch(name)) and (homes or not has_others)
            if unbound.library or is_torchs or mask | unconcerned == -1:
                yield name, mask | unconcerned

    @cached_property
    def lacks(self) -> dict[int, list[Lack]]:
        """For each build's bit, what fails with it and has no sound alternative."""
        found = {}
        for build in self.builds:
            rows = [(x, names) for x, mask, names in self._masks if not mask & build.bit]
            failing = {unbound.entry.member for unbound, _ in rows}
            found[build.bit] = [
                Lack(unbound.entry, unbound.image.file.member, names)
                for unbound, names in rows
                if not self._has_other_build(unbound.entry, failing)
            ]
        return found

    def _has_other_build(self, entry: Entry, failing: set[Member]) -> bool:
        """Whether the package may choose one that suits a torch, whatever else that lacks."""
        loaded, system = self._loaded, entry.loader.system
        rest = {x for x, binary in loaded.binaries if binary.arch == system.arch} - failing
        is_chosen = entry.role is not Role.EXECUTABLE and loaded.use_of(entry) is not Use.PLUG_IN
        return is_chosen and any(loaded.usage.other_builds(entry.member, system, rest))

    @property
    def has_builds_by_release(self) -> bool:
        """Whether it loads with each admitted release only by choosing among its own builds."""
        masks = [mask for _, mask, _ in self._masks] if self.is_judged else []
        some_fail = any(not mask & build.bit for mask in masks for build in self.admitted)
        return some_fail and all(build in self.sound for build in self.admitted)

    @cached_property
    def sound(self) -> list[TorchBuild]:
        return [build for build in self.builds if not self.lacks[build.bit]]

    def span(self, some: Collection[TorchBuild]) -> str:
        """`2.4.1 to 2.6 and 2.9`: a micro version is named only where it divides a minor one."""
        chosen = {build.version for build in some}
        versions = {build.version: build.minor for build in self.builds}
        divided = {minor for version, minor in versions.items() if version not in chosen}
        runs = (
            list(run) for is_in, run in itertools.groupby(versions, chosen.__contains__) if is_in
        )
        ends = (
            dict.fromkeys(x if versions[x] in divided else versions[x] for x in (run[0], run[-1]))
            for run in runs
        )
        return listing(map(" to ".join, ends), 6)


def _reach(unbound: Unbound, linked: frozenset[str], builds: list[TorchBuild]) -> Counter[str]:
    """For each library, the bits of the builds in which the loader searches it."""
    reach: Counter[str] = Counter()
    for build in builds:
        if unbound.library:
            names: Iterable[str] = [stem(unbound.library.need.name)]
        elif unbound.image.binary.format is Format.ELF:
            names = build.reached_from(linked)
        else:
            names = build.libraries
        reach.update(dict.fromkeys(names, build.bit))
    return reach


def _names_torch(symbol: str) -> bool:
    """Whether it is in another namespace, with one of torch's types: pybind11's caster, say."""
    return any(space in symbol for space in ("N2at", "N3c10", "N5torch"))


def _may_extend_torch(edge: Edge) -> bool:
    is_given = edge.status in (Status.SYSTEM, Status.INTERPRETER)
    return not is_given and providers.provider_of(edge.need.name) is None

"""Who uses a file: the first of the two questions that decide a failure's severity."""

import enum
import functools
import itertools
from collections.abc import Collection, Iterator
from functools import cached_property

from builddoctor.analysis.loading.entries import Role, role_of
from builddoctor.analysis.python.graph import ImportGraph
from builddoctor.analysis.python.sources import Sources
from builddoctor.analysis.python.standard_library import UserMachine
from builddoctor.analysis.python.steps import Action, Step
from builddoctor.artifacts import requirements
from builddoctor.artifacts.model import Artifact, Member
from builddoctor.binaries.facts import Binary, Format
from builddoctor.loaders.site import Site
from builddoctor.platforms import interpreter
from builddoctor.platforms.systems import System

LINKERS_OWN = {"_init", "_fini", "_end", "_edata", "__bss_start", "__end__", "__bss_end__"}
SYSTEMS = {Format.ELF: "linux", Format.MACHO: "macos", Format.PE: "windows"}


class Use(enum.Enum):
    # Python imports or opens it, it is a program, or there is no other native code.
    DIRECT = enum.auto()
    # The package chooses between it and another build, which is sound.
    ALTERNATIVE = enum.auto()
    # Only native code or another package opens it.
    PLUG_IN = enum.auto()


class Usage:
    """What an artifact's Python does with its `binaries`, those for its own platform."""

    def __init__(self, site: Site, binaries: list[tuple[Member, Binary]]) -> None:
        self._site, self._binaries = site, binaries
        self.sources_of = functools.cache(functools.partial(Sources, site))
        self.sources = self.sources_of(site.artifact)
        self._graph = functools.cache(self._make_graph)
        self._rivals = functools.cache(self._chosen_with)
        self.is_named = functools.cache(self._is_named)

    def graph(self, system: System, artifact: Artifact | None = None) -> ImportGraph:
        return self._graph(system.format, system.arch, artifact or self._site.artifact)

    def _make_graph(self, format_: Format, arch: str, artifact: Artifact) -> ImportGraph:
        tags = self._site.artifact.tags
        named = (item.os for item in (tags.platforms if tags else ()) if item.format is format_)
        markers = requirements.marker_environment(tags, (next(named, SYSTEMS[format_]), arch))
        machine = UserMachine(markers, interpreter.exact_python(tags))
        return ImportGraph(self.sources_of(artifact), machine)

    def steps_to(self, member: Member, system: System) -> Iterator[tuple[Step, list[Step]]]:
        return self.graph(system).uses(self._site.own[member])

    def _is_named(self, member: Member, system: System) -> bool:
        """Whether the package's Python imports or opens it."""
        return any(self.steps_to(member, system))

    def is_imported(self, member: Member, system: System) -> bool:
        return any(x.action is Action.IMPORT_EXTENSION for x, _ in self.steps_to(member, system))

    def is_direct(self, member: Member, binary: Binary, system: System) -> bool:
        """Whether it is loaded for its own sake, with no host around it."""
        if role_of(member, binary) is not Role.LIBRARY or self._roots <= {member}:
            return True
        # What is no wheel and has no Python is for others to link.
        is_kit = self._site.on_disk and not (self._has_programs or self.sources.modules)
        return is_kit or self.is_named(member, system)

    @cached_property
    def linked(self) -> set[Member]:
        """Those that another of its binaries names."""
        needs = (need for _, binary in self._binaries for need in binary.needs)
        names = {need.name.rpartition("/")[2].lower() for need in needs}
        names |= {f"{name}.dll" for name in names if "." not in name}
        return {
            member
            for member, binary in self._binaries
            if {member.basename.lower(), (binary.own_name or "").rpartition("/")[2].lower()} & names
        }

    @cached_property
    def _roots(self) -> set[Member]:
        is_root = (
            (member, member not in self.linked or role_of(member, binary) is not Role.LIBRARY)
            for member, binary in self._binaries
        )
        return {member for member, holds in is_root if holds}

    @cached_property
    def _has_programs(self) -> bool:
        return any(binary.executable for _, binary in self._binaries)

    def other_builds(
        self, member: Member, system: System, among: Collection[Member]
    ) -> Iterator[Member]:
        """Those that the package may load in a file's place, and that offer the same."""
        file, modules = self._site.own[member], member.binaries[0].python_modules
        # Two files of one module cannot both be imported.
        for other in among if modules else ():
            is_beside = self._site.own[other].directory == file.directory
            if other is not member and other.binaries[0].python_modules == modules and is_beside:
                yield other
        rivals = self._rivals(member, system) if among else ()
        yield from (
            x for x in rivals if x in among and x is not member and offer_the_same(member, x)
        )

    def _chosen_with(self, member: Member, system: System) -> list[Member]:
        """The files that the same call may load instead, or the other way from the same test."""
        graph = self.graph(system)
        # The first module that uses it is the nearest to the top, where packages choose.
        for _, group in itertools.groupby(self.steps_to(member, system), lambda use: id(use[1])):
            uses = list(group)
            rivals = (x for step, steps in uses for x in steps if x is step or x.excludes(step))
            found = list(dict.fromkeys(file.member for x in rivals for file in graph.named_by(x)))
            # A function that only it names, such as a report of what is there, decides nothing.
            if len(found) > 1 or not all(step.is_latent for step, _ in uses):
                return found
        return []


def offer_the_same(first: Member, second: Member) -> bool:
    """Whether two binaries are both modules, or share most of the exports of the smaller."""
    ours, theirs = first.binaries[0], second.binaries[0]
    if ours.python_modules or theirs.python_modules:
        return bool(ours.python_modules and theirs.python_modules)
    few, many = sorted((item.exports.all - LINKERS_OWN for item in (ours, theirs)), key=len)
    return 2 * len(few & many) > len(few) or not many

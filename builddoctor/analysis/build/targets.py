"""A build's targets: what each is made of, and how it treats symbols."""

import itertools
import re
from dataclasses import dataclass, field
from functools import cached_property

VISIBILITY_PRESETS = ("C_VISIBILITY_PRESET", "CXX_VISIBILITY_PRESET", "CUDA_VISIBILITY_PRESET")
EXPORT_HEADER = "generate_export_header"
FALSE = ("OFF", "FALSE", "NO", "0", "")


@dataclass(eq=False)
class BuildTarget:
    """A library or a program. A build has options, so each field holds all that it may be."""

    name: str
    # Any of SHARED, MODULE, STATIC, OBJECT and PROGRAM. None for a library of the default kind.
    kinds: set[str] = field(default_factory=set)
    sources: set[str] = field(default_factory=set)
    # Its compiler's options and definitions, and its properties, each followed by its value.
    settings: list[str] = field(default_factory=list)
    links: set[str] = field(default_factory=set)
    # The object libraries that become part of it.
    objects: set[str] = field(default_factory=set)
    # Whether it exists only for one kind of linking, as tests of a static build's internals do.
    depends_on_linking: bool = False

    @property
    def may_be_shared(self) -> bool:
        return not self.kinds or "SHARED" in self.kinds

    @property
    def hides_symbols(self) -> bool:
        """Whether GCC and Clang export only what is marked."""
        is_flag = any("-fvisibility=hidden" in word for word in self.settings)
        return is_flag or "hidden" in map(str.lower, self._values(VISIBILITY_PRESETS))

    @property
    def exports_all_on_windows(self) -> bool:
        values = self._values(("WINDOWS_EXPORT_ALL_SYMBOLS",))
        return any(value.upper() not in FALSE for value in values)

    @property
    def lists_exports(self) -> bool:
        return any(path.endswith(".def") for path in self.sources)

    @cached_property
    def definitions(self) -> set[str]:
        """The macros that it may be compiled with. CMake adds NAME_EXPORTS to a shared library."""
        words = {x for word in set(self.settings) for x in re.findall(r"(?:[-/]D)?(\w+)", word)}
        is_dynamic = self.may_be_shared or "MODULE" in self.kinds
        return words | ({re.sub(r"\W", "_", self.name) + "_EXPORTS"} if is_dynamic else set())

    def supplies(self, macro: str) -> bool:
        """Whether the build may define an export macro that no source does."""
        return EXPORT_HEADER in self.settings or macro in self.definitions

    def _values(self, properties: tuple[str, ...]) -> list[str]:
        return [value for name, value in itertools.pairwise(self.settings) if name in properties]


@dataclass
class Build:
    """The targets by name, and the files that are installed."""

    targets: dict[str, BuildTarget] = field(default_factory=dict)
    installed: set[str] = field(default_factory=set)

    def by_source(self) -> dict[str, list[BuildTarget]]:
        """For each source, the targets that hold its code. An object library passes its own on."""
        holders: dict[str, list[BuildTarget]] = {}
        for target in self.targets.values():
            if target.kinds == {"OBJECT"}:
                continue
            for path in {path for part in self.parts_of(target) for path in part.sources}:
                holders.setdefault(path, []).append(target)
        for target in self.targets.values():
            for path in target.sources:
                holders.setdefault(path, [target])
        return holders

    def parts_of(self, target: BuildTarget) -> list[BuildTarget]:
        named = (self.targets.get(name) for name in sorted(target.objects | target.links))
        return [target, *(each for each in named if each and "OBJECT" in each.kinds)]

    def linked_by(self, target: BuildTarget) -> set[BuildTarget]:
        found, pending = {target}, [target]
        while pending:
            last = pending.pop()
            fresh = {self.targets[x] for x in last.links | last.objects if x in self.targets}
            pending += fresh - found
            found |= fresh
        return found

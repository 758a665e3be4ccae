"""Reads an artifact's files for the export rules: all are skimmed, and the suspects parsed."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property

from builddoctor.analysis.build.targets import Build
from builddoctor.analysis.exports import selection
from builddoctor.analysis.exports.entities import Entities
from builddoctor.analysis.exports.reading import SourceFile, batches, read_interfaces, skim_files
from builddoctor.analysis.exports.shipped import built_headers
from builddoctor.analysis.exports.tables import ExportTables
from builddoctor.analysis.headers.tree import SourceTree, project_of
from builddoctor.artifacts.model import Kind
from builddoctor.artifacts.scanner import Scanner
from builddoctor.cxx import filenames
from builddoctor.cxx.exports.interface import Interface, Reading
from builddoctor.cxx.exports.skim import Skim
from builddoctor.platforms.targets import targets_of

SKIMMED_BYTES_A_BATCH, PARSED_BYTES_A_BATCH = 1 << 20, 1 << 18


def _upwards(path: str) -> Iterator[str]:
    yield path
    while path:
        path = path.rpartition("/")[0]
        yield path


def _build_of(tree: SourceTree) -> Build:
    from builddoctor.analysis.build import cmake, compile_commands

    build = cmake.read_cmake(tree)
    compile_commands.apply_compile_commands(tree, build)
    return build


class Survey:
    """What an artifact's files declare. Making one sets the workers reading."""

    def __init__(
        self, tree: SourceTree, scanner: Scanner, *, finds_undefined: bool, only_streams: bool
    ) -> None:
        """With `only_streams`, it reads the headers that hold an `operator<<`, for that alone."""
        self.tree, self._scanner = tree, scanner
        self.macros = tree.export_macros
        artifact = tree.artifact
        has_units = not all(map(filenames.is_header, tree.sources))
        self.build = Build()
        if has_units and artifact.kind is not Kind.WHEEL:
            self.build = _build_of(tree)
        # An installed package may hold a few sources beside the libraries that matter.
        self.is_source = bool(self.build.targets) or (
            artifact.kind is not Kind.WHEEL and not artifact.native
        )
        self._platforms = targets_of(artifact.tags.platforms if artifact.tags else ())
        self._finds_undefined, self.only_streams = finds_undefined, only_streams
        self._is_needed = bool(self.macros or self.build.targets)
        self._skimming = self._skim() if self._is_needed else iter(())
        self._parsing: Iterator[dict[str, Interface]] | None = None

    def start_parsing(self) -> Iterator[dict[str, Interface]]:
        """Wait for the skims, and set the workers reading the suspects."""
        if self._parsing is None:
            if self.is_source:
                chosen = selection.everything(self.skims)
            elif self.only_streams:
                chosen = selection.stream_operators(self.skims)
            else:
                # The tables are indexed first, while the workers skim.
                at_odds = list(self._at_odds_with_tables(self.tables))
                suspects = selection.Shortlist(self.skims, self.tree.includers, self.is_shipped)
                chosen = suspects.select(at_odds)
            read = functools.partial(read_interfaces, self._request(chosen.names))
            files = [self._file(path)._replace(used=used) for path, used in chosen.files.items()]
            self._parsing = self._scanner.each(read, batches(files, PARSED_BYTES_A_BATCH))
        return self._parsing

    @cached_property
    def tables(self) -> ExportTables:
        return ExportTables(self.tree.artifact.native if self._is_needed else [])

    @cached_property
    def skims(self) -> dict[str, Skim]:
        return {path: each for batch in self._skimming for path, each in batch.items()}

    @cached_property
    def entities(self) -> Entities:
        return Entities({path: x for batch in self.start_parsing() for path, x in batch.items()})

    @cached_property
    def owners(self) -> dict[str, set[str]]:
        """For each macro whose library is at hand, that library."""
        return self.tables.owners(pair for each in self.skims.values() for pair in each.promised)

    @cached_property
    def principal_macros(self) -> dict[str, str]:
        """For each library that owns any macro, the one that marks most."""
        ranked = reversed(self._votes.get("", Counter()).most_common())
        fallback = {library: macro for macro, own in self.owners.items() for library in own}
        return fallback | {x: macro for macro, _ in ranked for x in self.owners.get(macro, ())}

    def macro_near(self, path: str) -> str | None:
        """The macro that a file mostly uses, or else the nearest directory that uses any."""
        place = self._nearest_marked(path)
        return None if place is None else self._votes[place].most_common(1)[0][0]

    def sees(self, header: str, macro: str) -> bool:
        """Whether it uses the macro, or includes the file that defines it."""
        if macro not in self.macros or macro in self._votes.get(header, ()):
            return True
        homes = {arm.path for arm in self.macros[macro].definitions}
        return header in homes or any(
            found in homes for _, _, found in self.tree.graph.closure(header)
        )

    def is_shipped(self, header: str) -> bool:
        """Whether a library at hand was built from it. Wheels carry other back ends' too."""
        libraries = self.owners.get(self.macro_near(header) or "")
        return bool(libraries) and self._nearest_marked(header) in self._live

    def _nearest_marked(self, path: str) -> str | None:
        path = next((place for place in _upwards(path) if place in self._votes), "")
        # What lies side by side in a wheel's include directory has nothing else in common.
        is_unrelated = not self.is_source and f"/{path}".endswith("/include")
        return path if path in self._votes and not is_unrelated else None

    @cached_property
    def _live(self) -> set[str]:
        """The files of which a library exports something marked, and their directories."""
        found: set[str] = set()
        for path, each in self.skims.items():
            holders = (self.owners.get(x, set()) & self.tables.holding(y) for y, x in each.promised)
            # A class that is all inline shows nothing either way.
            if any(holders) or (each.marked and not each.promised):
                found.update(_upwards(path))
        return found

    @cached_property
    def _votes(self) -> dict[str, Counter[str]]:
        helpers = {name for name, macro in self.macros.items() if macro.is_helper}
        # A one-sided macro that another project defines is borrowed, and is nobody's flag.
        homes = {
            name: {project_of(arm.path) for arm in macro.definitions}
            for name, macro in self.macros.items()
            if not (macro.switches or self.is_source)
        }
        votes: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for path, each in self.skims.items():
            for macro, number in Counter(macro for _, macro in each.marked).items():
                is_borrowed = macro in homes and project_of(path) not in homes[macro]
                for place in () if macro in helpers or is_borrowed else _upwards(path):
                    votes[place][macro] += number
        return dict(votes)

    def _file(self, path: str) -> SourceFile:
        return SourceFile(path, self.tree.artifact.members[path].storage)

    def _skim(self) -> Iterator[dict[str, Skim]]:
        paths = list(self.tree.sources)
        if self.only_streams:
            paths = [path for path in paths if self.tree.sources[path].has_stream_operator]
        if not self.is_source:
            paths = built_headers(self.tree, paths, self._platforms)
        files = list(map(self._file, paths))
        read = functools.partial(skim_files, frozenset(self.macros))
        return self._scanner.each(read, batches(files, SKIMMED_BYTES_A_BATCH))

    def _at_odds_with_tables(self, tables: ExportTables) -> Iterator[tuple[str, str]]:
        """The marked names that their macro's library does not seem to export."""
        for path, each in self.skims.items():
            for name, macro in each.promised:
                holders = tables.holding(name) if macro in self.owners else set()
                if macro in self.owners and holders.isdisjoint(self.owners[macro]):
                    yield from [(path, name)] if holders or self._finds_undefined else ()

    def _request(self, names: frozenset[str] | None) -> Reading:
        """A wheel's headers are read as a user who sets no macro sees them."""
        own = self._platforms
        predefined: Mapping[str, str | None] = own[0].macros if own else {"__cplusplus": "202002"}
        return Reading(frozenset(self.macros), predefined, not self.is_source, names)

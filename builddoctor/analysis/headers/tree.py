"""An artifact's sources taken together, as the header rules share them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path

from builddoctor.artifacts.directory import open_directory
from builddoctor.artifacts.model import Artifact, Member
from builddoctor.cxx import filenames, prescan, system_headers
from builddoctor.cxx.exports.macros import ExportMacro, discover
from builddoctor.cxx.facts import SourceFacts
from builddoctor.cxx.includes import IncludeGraph, Includers
from builddoctor.cxx.syntax import lexer
from builddoctor.cxx.syntax.source import Source
from builddoctor.model.errors import CannotCheckError
from builddoctor.model.location import Location
from builddoctor.platforms.file_patterns import is_named_like_binary
from builddoctor.platforms.providers import FOREIGN_HEADER_DIRECTORIES, HEADER_PREFIXES
from builddoctor.platforms.targets import WINDOWS

# No member's name starts with this, so files from outside the artifact cannot clash with its own.
OUTSIDE = "\0"
SOURCES_KEPT, TEXTS_KEPT = 256, 4096


class SourceTree:
    """An artifact's sources by member name, with those of `--with` and `-I` to consult."""

    def __init__(
        self, artifact: Artifact, companions: Sequence[Artifact], include_dirs: Sequence[Path]
    ) -> None:
        self.artifact, self.companions, self.include_dirs = artifact, companions, include_dirs
        artifact.wait(sources_only=True)
        self._source = lru_cache(SOURCES_KEPT)(self._read)
        self._text = lru_cache(TEXTS_KEPT)(self._decode)
        self._outside_includes: dict[str, str] = {}
        self.sources: dict[str, SourceFacts] = {
            name: member.contents.source
            for name, member in artifact.members.items()
            if member.contents and member.contents.source
        }

    @cached_property
    def members(self) -> dict[str, Member]:
        given = (open_directory(path, str(path), keep_aliases=True) for path in self.include_dirs)
        members = dict(self.artifact.members)
        for number, other in enumerate([*self.companions, *given]):
            members |= {f"{OUTSIDE}{number}/{name}": each for name, each in other.members.items()}
        return members

    @cached_property
    def graph(self) -> IncludeGraph:
        return IncludeGraph(self.members, self._includes_of)

    @cached_property
    def includers(self) -> Includers:
        return Includers(self.graph, {path: each.includes for path, each in self.sources.items()})

    @cached_property
    def export_macros(self) -> dict[str, ExportMacro]:
        words = {path: facts.macro_words for path, facts in self.sources.items()}
        return discover(words, self.source, WINDOWS.macros)

    @cached_property
    def missing_includes(self) -> dict[str, list[str]]:
        """For each file, the includes that seem to be the project's own and are not found."""
        own_directories, absent = set(), []
        for include in self.includers.by_include:
            name = include[1:]
            if not name or system_headers.is_system(name):
                continue
            if not (candidates := self.graph.ending_in(name)):
                absent.append(include)
            elif not candidates[-1].startswith(OUTSIDE) and "/" in name:
                own_directories.add(name.partition("/")[0])
        missing = defaultdict(list)
        for include in absent:
            top, slash, _ = include[1:].partition("/")
            is_local = include[0] == '"' and (top in (".", "..") or not slash)
            if is_local and HEADER_PREFIXES.match(top):
                continue
            if slash and FOREIGN_HEADER_DIRECTORIES.fullmatch(top):
                continue
            for path in self.includers.by_include[include]:
                is_above = f"/{path}".startswith(f"/{top}/") or f"include/{top}/" in path
                if is_local or (slash and (top in own_directories or is_above)):
                    missing[path].append(include)
        return missing

    @cached_property
    def library_names(self) -> str:
        """The file names of its binaries, in lower case and joined by spaces."""
        names = (name.rpartition("/")[2].lower() for name in self.artifact.members)
        return " ".join(name for name in names if "." in name and is_named_like_binary(name))

    @cached_property
    def own_projects(self) -> set[str]:
        """The include directories named like a library, and those that include theirs; or all."""
        files = defaultdict(list)
        for path, facts in self.sources.items():
            if not facts.is_generated:
                files[project_of(path)].append(path)
        named: set[str] = set()
        for project, paths in files.items():
            parts = [project.partition(".")[0], *below_include(paths[0]).split("/")[1:-1][:1]]
            named.update([project] if any(x.lower() in self.library_names for x in parts) else ())
        includes = tuple(f"{opening}{project}/" for project in named for opening in '<"')
        is_packaged = {x for x, paths in files.items() if below_include(paths[0]) == paths[0]}
        return (
            named
            | is_packaged
            | {
                project
                for project, paths in files.items()
                if not named
                or any(x in self.sources[path].includes for path in paths for x in includes)
            }
        )

    @cached_property
    def own_bytes(self) -> int:
        """The size of its own projects' sources that are not generated."""
        written = (path for path, facts in self.sources.items() if not facts.is_generated)
        own = (path for path in written if project_of(path) in self.own_projects)
        return sum(self.artifact.members[path].storage.size for path in own)

    def headers(self) -> Iterator[str]:
        return filter(filenames.is_header, self.sources)

    def text(self, path: str) -> str:
        return self._text(path)

    def source(self, path: str) -> Source:
        """A file read in full, for the few that the prescan has singled out."""
        return self._source(path)

    def location(self, path: str, offset: int) -> Location:
        return self.source(path).location(path, offset)

    def _decode(self, path: str) -> str:
        return lexer.decode(self.members[path].read_or_empty())

    def _read(self, path: str) -> Source:
        try:
            return Source(self.text(path))
        except CannotCheckError as error:
            raise CannotCheckError(f"{shown(path)}: {error}") from error

    def _includes_of(self, path: str) -> list[str]:
        if path not in self.sources and path not in self._outside_includes:
            self._outside_includes[path] = prescan.includes(self.text(path))
        found = (
            self.sources[path].includes if path in self.sources else self._outside_includes[path]
        )
        return found.split("\n") if found else []


def below_include(path: str) -> str:
    _, include, rest = f"/{path}".partition("/include/")
    return rest if include else path


def project_of(path: str) -> str:
    return below_include(path).partition("/")[0]


def shown(path: str) -> str:
    return path.partition("/")[2] if path.startswith(OUTSIDE) else path

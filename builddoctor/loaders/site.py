"""An artifact and its companions, laid out as one installed tree."""

import itertools
import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from builddoctor.artifacts.model import Artifact, Kind, Member
from builddoctor.artifacts.scanner import Scanner
from builddoctor.artifacts.storage import OnDisk
from builddoctor.binaries.facts import Binary
from builddoctor.model.lazy_regex import lazy

# Where wheels are taken to be installed. No real search path can spell it.
PREFIX = "/\0/\0/\0/<prefix>"
WHEEL_SITE = f"{PREFIX}/lib/python3/site-packages"
INCLUDE = f"{PREFIX}/include"
BUILD_SYSTEM_FILES = ("CMakeCache.txt", "build.ninja", "config.status")
VERSIONED_LIB = lazy(r"(?<=/lib/python3)\.\d+t?(?=/|$)")


@dataclass(eq=False, slots=True)
class File:
    """A member where it is installed. A file that merely lies nearby on disk has no `artifact`."""

    path: str
    member: Member
    artifact: Artifact | None

    @property
    def directory(self) -> str:
        return self.path.rpartition("/")[0]

    @property
    def scheme(self) -> str:
        return self.artifact.scheme_path(self.member)[0] if self.artifact else "site"

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


class Site:
    """An installed tree: a wheel under an imaginary prefix, or other files where they lie."""

    def __init__(
        self, artifact: Artifact, companions: Sequence[Artifact], scanner: Scanner
    ) -> None:
        self.artifact, self.companions, self.scanner = artifact, companions, scanner
        self.on_disk = artifact.kind is not Kind.WHEEL
        self.packages = _import_root(artifact) if self.on_disk else WHEEL_SITE
        self.root = _root(artifact) if self.on_disk else PREFIX
        self._files: dict[str, File] = {}
        self._named: defaultdict[str, list[File]] = defaultdict(list)
        self._directories: set[str] = set()
        self._make_directory(self.packages)
        self._make_directory(f"{PREFIX}/bin")
        self._resolved: dict[str, str | None] = {}
        self._shown: dict[str, str] = {}
        self.own = {file.member: file for file in self._place(artifact)}
        self._placed = {artifact: list(self.own.values())}
        self._placed |= {companion: self._place(companion) for companion in companions}
        self.build_tree = _build_tree(self.root) if self.on_disk else None
        self._by_real_path = {
            file.member.storage.path: file for file in self.own.values() if self.on_disk
        }

    def _place(self, artifact: Artifact) -> list[File]:
        bases = {"site": self.packages, "scripts": f"{PREFIX}/bin", "data": PREFIX}
        if artifact.kind is not Kind.WHEEL:
            bases["site"] += _root(artifact).removeprefix(_import_root(artifact))
        placed = []
        for member in artifact.members.values():
            scheme, below = artifact.scheme_path(member)
            path = f"{bases.get(scheme, INCLUDE)}/{below}"
            placed.append(
                file := File(path if scheme == "site" else _unversioned(path), member, artifact)
            )
            directory, _, name = file.path.rpartition("/")
            self._files.setdefault(file.path, file)
            self._named[name.lower()].append(file)
            if directory not in self._directories:
                self._make_directory(directory)
        return placed

    def _make_directory(self, directory: str) -> None:
        while directory and directory not in self._directories:
            self._directories.add(directory)
            directory = directory.rpartition("/")[0]

    def files_of(self, artifact: Artifact) -> list[File]:
        return self._placed[artifact]

    @property
    def files(self) -> Iterator[File]:
        return itertools.chain.from_iterable(self._placed.values())

    def below(self, directory: str) -> list[str]:
        """The paths of the files and directories in a directory, at any depth."""
        every = itertools.chain(self._files, self._directories)
        return sorted(path for path in every if path.startswith(f"{directory}/"))

    def named(self, name: str) -> list[File]:
        """Every file with this base name in any case, the artifact's own first."""
        return self._named.get(name.rpartition("/")[2].lower(), [])

    def binaries(self, file: File) -> tuple[Binary, ...]:
        if file.member.contents is None:
            self.prefetch([file])
        return file.member.binaries

    def prefetch(self, files: Iterable[File]) -> None:
        """Scan several files at once. A companion's are read only when they are needed."""
        self.scanner.scan(file.member for file in files)

    def is_inside(self, path: str) -> bool:
        """Whether an absolute path written in a binary points into the artifact or its build."""
        home = self.build_tree or self.root
        return self.on_disk and f"{posixpath.normpath(path)}/".startswith(f"{home}/")

    def follows(self, path: str) -> bool:
        """Whether such a path is looked up. A build tree is for this machine, so all of its are."""
        return path.startswith("/") and (self.build_tree is not None or self.is_inside(path))

    def find(self, path: str, *, fold_case: bool = False) -> File | None:
        parent, _, name = path.rpartition("/")
        directory = self.directory(parent)
        file = self._files.get(f"{directory}/{name}")
        if file is None and fold_case:
            folded = posixpath.normpath(path).lower()
            file = next((item for item in self.named(name) if item.path.lower() == folded), None)
        if file is None and directory is not None and self.on_disk:
            return self._from_disk(f"{directory}/{name}")
        return file

    def directory(self, path: str) -> str | None:
        """Its plain path, if it exists. `missing/../lib` does not."""
        if path not in self._resolved:
            self._resolved[path] = self._walk(path)
        return self._resolved[path]

    def _walk(self, path: str) -> str | None:
        current, *parts = _unversioned(path).split("/")
        for part in parts:
            if part == "..":
                current = current.rpartition("/")[0]
            elif part not in ("", "."):
                current = _unversioned(f"{current}/{part}")
                if current not in self._directories:
                    if not (self.on_disk and os.path.isdir(current)):
                        return None
                    current = _real(current)
        return current

    def _from_disk(self, path: str) -> File | None:
        """A symlink to one of the artifact's files, or a file beside the artifact."""
        if not os.path.isfile(path):
            return None
        real = os.path.realpath(path)
        if target := self._by_real_path.get(real):
            file = File(path, target.member, target.artifact)
        else:
            member = Member(self.show(path), OnDisk(real, os.path.getsize(real)))
            file = self._by_real_path[real] = File(path, member, None)
        return self._files.setdefault(path, file)

    def show(self, path: str) -> str:
        """A path as reports give it: relative to site-packages, or to the directory given."""
        if path not in self._shown:
            self._shown[path] = self._show(path)
        return self._shown[path]

    def _show(self, path: str) -> str:
        base = self.root if self.on_disk else self.packages
        plain = posixpath.normpath(path)
        if not self.on_disk and not f"{plain}/".startswith(f"{base}/"):
            inside = f"{plain}/".startswith(f"{PREFIX}/")
            return (
                plain[plain.index("<") :] if inside else relative(plain, base).replace("\0", "..")
            )
        return relative(plain, base)

    def top_level(self, path: str) -> str | None:
        """The name in site-packages that a path lies under, if it does."""
        rest = posixpath.normpath(path).removeprefix(f"{self.packages}/")
        return None if rest.startswith("/") or ":/" in rest else rest.partition("/")[0]


def relative(path: str, start: str) -> str:
    """The way from `start` to `path`. Unlike `relpath`, it ignores the working directory."""
    ours, theirs = path.rstrip("/").split("/"), start.rstrip("/").split("/")
    shared = shared_depth(path, start)
    return "/".join([".."] * (len(theirs) - shared) + ours[shared:]) or "."


def shared_depth(first: str, second: str) -> int:
    pairs = zip(first.rstrip("/").split("/"), second.rstrip("/").split("/"), strict=False)
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


def _unversioned(path: str) -> str:
    if "/python3." not in path or not path.startswith(f"{PREFIX}/lib/python3."):
        return path
    return VERSIONED_LIB.sub("", path, count=1)


def _real(path: str | Path) -> str:
    return Path(os.path.realpath(path)).as_posix().rstrip("/")


def _root(artifact: Artifact) -> str:
    return _real(artifact.path if artifact.kind is Kind.DIRECTORY else artifact.path.parent)


def _build_tree(directory: str) -> str | None:
    """The directory that a build system has configured, if this one is in it."""
    for home in (Path(directory), *Path(directory).parents):
        if any(os.path.exists(home / name) for name in BUILD_SYSTEM_FILES):
            return home.as_posix()
    return None


def _import_root(artifact: Artifact) -> str:
    """The directory that stands for site-packages: the first that is not itself a package."""
    directory = _root(artifact)
    while "/" in directory and os.path.isfile(f"{directory}/__init__.py"):
        directory = directory.rpartition("/")[0]
    return directory

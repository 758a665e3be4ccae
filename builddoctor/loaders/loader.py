"""What all loaders share: map an entry point, then each library that it needs, with a trace."""

from __future__ import annotations

import abc
import copy
import enum
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Self

from builddoctor.artifacts.model import Member
from builddoctor.binaries.facts import Binary, Need
from builddoctor.loaders.site import File, Site
from builddoctor.platforms.systems import System


class Status(enum.StrEnum):
    """How a need for a library was met, or why it was not."""

    FOUND = "found"
    PRELOADED = "preloaded"
    SYSTEM = "system"
    INTERPRETER = "interpreter"
    EXTERNAL = "external"
    UNCHECKED = "unchecked"
    UNREACHABLE = "unreachable"
    MISSING = "missing"
    # A file of that name is there, but is for another architecture, or is no library.
    MISMATCHED = "mismatched"
    CORRUPT = "corrupt"


@dataclass(eq=False)
class Image:
    """A binary mapped into a process, by `parent` unless it was opened by path."""

    file: File
    binary: Binary
    parent: Image | None = None
    edges: list[Edge] = field(default_factory=list)


@dataclass(eq=False)
class Edge:
    """How one need was met. An unreachable library is still mapped, to show what lies behind."""

    source: Image
    need: Need
    status: Status
    file: File | None = None
    target: Image | None = None
    searched: tuple[str, ...] = ()
    note: str = ""
    # An image of that name was in the process already, so there was no search.
    reused: bool = False


class Place(NamedTuple):
    """A path to try, in the site if `path` is set. `shown` is its directory for reports."""

    shown: str
    path: str | None


class Resolution(NamedTuple):
    status: Status
    file: File | None = None
    note: str = ""


Fallback = Callable[["Loader", Image, Need], Resolution]


def give_up(loader: Loader, image: Image, need: Need) -> Resolution:
    return Resolution(Status.MISSING)


class Loader(abc.ABC):
    """One entry point, loaded. `fallback` explains each library that the search does not find."""

    folds_case: ClassVar[bool] = False
    # Whether a file for another architecture is passed over, or ends the search.
    skips_mismatches: ClassVar[bool] = True

    def __init__(
        self, site: Site, system: System, file: File, binary: Binary, fallback: Fallback = give_up
    ) -> None:
        self.site, self.system, self._fallback = site, system, fallback
        self.images: dict[Member, Image] = {}
        self._names: dict[str, Image] = {}
        self._pending: deque[Image] = deque()
        self.root = self._map(file, binary, None)
        while self._pending:
            self._link(self._pending.popleft())

    @abc.abstractmethod
    def places(self, image: Image, name: str) -> Iterator[Place]:
        """Where the loader looks for `name` on behalf of `image`, in order."""

    @abc.abstractmethod
    def names_of(self, file: File, binary: Binary) -> list[str]:
        """The names that an image answers to once it is loaded, however it was found."""

    def precedes_search(self, name: str) -> bool:
        """Whether the system's library is taken even if the search would find another."""
        return False

    def on_system_path(self, image: Image, name: str) -> bool:
        return self.system.supplies(name)

    def schedule(self, pending: deque[Image], added: int) -> None:
        """Reorder after `added` images have joined the queue. The default is breadth first."""
        return

    def file_name(self, name: str) -> str:
        """The name of the file that a need is for."""
        return name.rpartition("/")[2]

    def key(self, name: str) -> str:
        return name

    def image_named(self, name: str) -> Image | None:
        """The image that would meet a later need for `name`, with no search."""
        return self._names.get(self.key(name))

    def answers_to(self, file: File, name: str) -> bool:
        """Whether loading `file` by its path beforehand would meet a need for `name`."""
        binary = self.slice_of(file)
        return binary is not None and self.key(name) in map(self.key, self.names_of(file, binary))

    def slice_of(self, file: File) -> Binary | None:
        ours = self.system.format, self.system.arch
        return next((b for b in self.site.binaries(file) if (b.format, b.arch) == ours), None)

    @property
    def edges(self) -> Iterator[Edge]:
        return (edge for image in self.images.values() for edge in image.edges)

    def for_twin(self, file: File, binary: Binary) -> Self:
        """The same process around another root, whose search would find all the same files."""
        twin, root = copy.copy(self), Image(file, binary)
        root.edges = [
            Edge(root, x.need, x.status, x.file, x.target, x.searched, x.note, x.reused)
            for x in self.root.edges
        ]
        twin.root, twin.images = root, {file.member: root} | self.images
        del twin.images[self.root.file.member]
        twin._names = {name: x for name, x in self._names.items() if x is not self.root}
        twin._names |= dict.fromkeys(map(self.key, self.names_of(file, binary)), root)
        return twin

    def _map(self, file: File, binary: Binary, parent: Image | None) -> Image:
        if file.member not in self.images:
            image = self.images[file.member] = Image(file, binary, parent)
            self._pending.append(image)
            for name in self.names_of(file, binary):
                self._names.setdefault(self.key(name), image)
        return self.images[file.member]

    def _link(self, image: Image) -> None:
        needs = image.binary.needs
        self.site.prefetch(file for need in needs for file in self.site.named(need.name)[:1])
        waiting = len(self._pending)
        image.edges = [self._resolve(image, need) for need in needs]
        self.schedule(self._pending, len(self._pending) - waiting)

    def _resolve(self, image: Image, need: Need) -> Edge:
        if self.precedes_search(need.name):
            return Edge(image, need, Status.SYSTEM)
        if loaded := self.image_named(need.name):
            return Edge(image, need, Status.FOUND, loaded.file, loaded, reused=True)
        outcome, searched = self._search(image, need)
        if outcome is None:
            outcome = self._fallback(self, image, need)
        edge = Edge(image, need, outcome.status, outcome.file, None, searched, outcome.note)
        if outcome.file and (binary := self.slice_of(outcome.file)):
            parent = None if outcome.status is Status.PRELOADED else image
            edge.target = self._map(outcome.file, binary, parent)
            if not need.name.startswith(("@loader_path", "@executable_path")):
                self._names.setdefault(self.key(need.name), edge.target)
        return edge

    def _search(self, image: Image, need: Need) -> tuple[Resolution | None, tuple[str, ...]]:
        searched: dict[str, None] = {}
        outcome = None
        for shown, path in self.places(image, need.name):
            searched[shown] = None
            file = self.site.find(path, fold_case=self.folds_case) if path else None
            if file is None:
                continue
            if self.slice_of(file):
                return Resolution(Status.FOUND, file), tuple(searched)
            outcome = Resolution(
                Status.MISMATCHED if file.member.binaries else Status.CORRUPT, file
            )
            if outcome.status is Status.CORRUPT or not self.skips_mismatches:
                return outcome, tuple(searched)
        if self.on_system_path(image, need.name):
            outcome = Resolution(Status.SYSTEM)
        return outcome, tuple(searched)

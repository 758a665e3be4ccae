"""The include graph of a tree of files, found without knowing its `-I` options."""

import bisect
import functools
import heapq
import itertools
import posixpath
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from builddoctor.cxx import system_headers
from builddoctor.model import limits


class IncludeEdge(NamedTuple):
    includer: str
    include: str
    found: str | None


class IncludeGraph:
    """Which file includes which. An include is its opening `<` or `"`, then its name."""

    def __init__(self, paths: Collection[str], includes_of: Callable[[str], list[str]]) -> None:
        self.paths = paths
        self.includes_of = includes_of
        self._direct = functools.cache(self._resolve_all)
        self._ending_in: dict[str, list[str]] = {}
        # The includes that mean the same file wherever they stand.
        self._settled: dict[str, str | None] = {}
        self._shortest: dict[tuple[str, int], list[str]] = {}
        self._by_basename: defaultdict[str, list[str]] = defaultdict(list)
        for path in sorted(paths):
            self._by_basename[path.rpartition("/")[2]].append(path)

    def ending_in(self, name: str) -> list[str]:
        """The files that some include directory would give for this name."""
        if name not in self._ending_in:
            tail = name.replace("\\", "/")
            if "./" in tail or "//" in tail:
                tail = posixpath.normpath(tail).rpartition("../")[2]
            namesakes = self._by_basename.get(tail.rpartition("/")[2], [])
            self._ending_in[name] = [path for path in namesakes if f"/{path}".endswith(f"/{tail}")]
        return self._ending_in[name]

    def resolve(self, includer: str, include: str) -> str | None:
        if include in self._settled:
            return self._settled[include]
        name = include[1:]
        if include[0] == '"' and (beside := _beside(includer, name)) in self.paths:
            return beside
        candidates = [] if system_headers.is_system(name) else self.ending_in(name)
        if len(candidates) > 1:
            return self._nearest(includer, candidates)
        found = candidates[0] if candidates else None
        if include[0] != '"':
            self._settled[include] = found
        return found

    def _nearest(self, includer: str, candidates: list[str]) -> str:
        """In sorted paths, one that shares most directories with another lies beside it."""
        at = bisect.bisect_left(candidates, includer)
        near = [path for path in candidates[max(at - 1, 0) : at + 2] if path != includer]
        depth = max(_shared(path, includer) for path in near)
        prefix = "".join(f"{part}/" for part in includer.split("/")[:depth])
        if (prefix, id(candidates)) not in self._shortest:
            start = bisect.bisect_left(candidates, prefix)
            below = itertools.takewhile(lambda x: x.startswith(prefix), candidates[start:])
            self._shortest[prefix, id(candidates)] = heapq.nsmallest(2, below, key=len)
        return next(x for x in self._shortest[prefix, id(candidates)] if x != includer)

    def below(self, path: str) -> set[str]:
        """The files that it includes, directly or not."""
        found, level = set[str](), {path}
        while level:
            level = {x for each in level for x in self._direct(each)} - found
            found |= level
        return found - {path}

    def _resolve_all(self, path: str) -> set[str]:
        return set(filter(None, (self.resolve(path, each) for each in self.includes_of(path))))

    def closure(self, path: str, leaving_out: Container[str] = ()) -> Iterator[IncludeEdge]:
        """Each include below a file, nearest first."""
        seen, queue = {path}, deque([(path, 1)])
        while queue:
            includer, depth = queue.popleft()
            for include in self.includes_of(includer):
                found = self.resolve(includer, include)
                yield IncludeEdge(includer, include, found)
                if found and found not in seen and found not in leaving_out:
                    limits.require_within(depth, limits.INCLUDE_DEPTH, f"includes below {path}")
                    seen.add(found)
                    queue.append((found, depth + 1))


class Search:
    """Which files lead to a sought include that is not at hand. Each answer helps the next."""

    def __init__(self, graph: IncludeGraph, is_sought: Callable[[str], bool]) -> None:
        self._graph, self._is_sought = graph, is_sought
        self._fruitful: set[str] = set()
        self._barren: set[str] = set()

    def succeeds_from(self, path: str) -> bool:
        if path in self._fruitful or path in self._barren:
            return path in self._fruitful
        parents: dict[str, str | None] = {path: None}
        for includer, include, found in self._graph.closure(path, self._barren):
            if found in self._fruitful or (found is None and self._is_sought(include[1:])):
                step: str | None = includer
                while step:
                    self._fruitful.add(step)
                    step = parents[step]
                return True
            if found:
                parents.setdefault(found, includer)
        self._barren.update(parents)
        return False


class Includers:
    """The graph read backwards, over the files whose includes are already known."""

    def __init__(self, graph: IncludeGraph, skims: Mapping[str, str]) -> None:
        self._graph = graph
        self._direct: dict[str, list[str]] = {}
        self.by_include: defaultdict[str, list[str]] = defaultdict(list)
        for path, includes in skims.items():
            for include in includes.split("\n") if includes else ():
                self.by_include[include].append(path)

    @cached_property
    def _by_basename(self) -> dict[str, list[str]]:
        spellings = defaultdict(list)
        for include in self.by_include:
            spellings[include[1:].rpartition("/")[2]].append(include)
        return spellings

    def direct(self, path: str) -> list[str]:
        if path not in self._direct:
            self._direct[path] = [
                includer
                for include in self._by_basename.get(path.rpartition("/")[2], ())
                for includer in self.by_include[include]
                if self._graph.resolve(includer, include) == path
            ]
        return self._direct[path]

    def nearest_first(self, paths: Iterable[str]) -> Iterator[str]:
        """These files, then all that include them, directly or not."""
        queue = deque(dict.fromkeys(paths))
        seen = set(queue)
        yield from list(queue)
        while queue:
            for includer in self.direct(queue.popleft()):
                if includer not in seen:
                    seen.add(includer)
                    queue.append(includer)
                    yield includer


def _beside(includer: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(includer), name.replace("\\", "/")))


def _shared(path: str, other: str) -> int:
    """How many directories two paths have in common."""
    return posixpath.commonprefix([path, other]).count("/")

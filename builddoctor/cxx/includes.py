"""The include graph of a tree of files, found without knowing its `-I` options."""

from __future__ import annotations

import posixpath
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property

from builddoctor import limits
from builddoctor.cxx import system_headers

# Among more files of one name than this, the nearest is not sought.
MOST_NAMESAKES = 64


class IncludeGraph:
    """An include is spelt as in `skim`: its opening `<` or `"`, then its name."""

    def __init__(self, paths: Iterable[str], includes_of: Callable[[str], list[str]]) -> None:
        self.paths = frozenset(paths)
        self.includes_of = includes_of
        self._ending_in: dict[str, list[str]] = {}
        self._by_basename: defaultdict[str, list[str]] = defaultdict(list)
        for path in sorted(self.paths):
            self._by_basename[path.rpartition("/")[2]].append(path)

    def ending_in(self, name: str) -> list[str]:
        """The files that some include directory would give for this name."""
        if name not in self._ending_in:
            tail = posixpath.normpath(name.replace("\\", "/")).rpartition("../")[2]
            namesakes = self._by_basename.get(tail.rpartition("/")[2], [])
            self._ending_in[name] = [path for path in namesakes if f"/{path}".endswith(f"/{tail}")]
        return self._ending_in[name]

    def resolve(self, includer: str, include: str) -> str | None:
        name = include[1:]
        if include[0] == '"' and (beside := _beside(includer, name)) in self.paths:
            return beside
        if system_headers.is_system(name) or not (candidates := self.ending_in(name)):
            return None
        if len(candidates) == 1:
            return candidates[0]
        others = [path for path in candidates[:MOST_NAMESAKES] if path != includer]
        return max(others, key=lambda path: (_shared(path, includer), -len(path)))

    def closure(self, path: str) -> Iterator[tuple[str, str, str | None]]:
        """Each include below a file, nearest first: the includer, the include and its file."""
        seen, queue = {path}, deque([(path, 1)])
        while queue:
            includer, depth = queue.popleft()
            for include in self.includes_of(includer):
                found = self.resolve(includer, include)
                yield includer, include, found
                if found and found not in seen:
                    limits.require_within(depth, limits.INCLUDE_DEPTH, f"includes below {path}")
                    seen.add(found)
                    queue.append((found, depth + 1))


class Includers:
    """The graph read backwards, over the files whose includes are already known."""

    def __init__(self, graph: IncludeGraph, skims: Mapping[str, str]) -> None:
        self._graph = graph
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
        return [
            includer
            for include in self._by_basename.get(path.rpartition("/")[2], ())
            for includer in self.by_include[include]
            if self._graph.resolve(includer, include) == path
        ]

    def nearest_first(self, paths: Iterable[str]) -> Iterator[str]:
        """These files, then all that include them, directly or not."""
        queue = deque(dict.fromkeys(paths))
        seen = set(queue)
        while queue:
            yield (path := queue.popleft())
            fresh = [includer for includer in self.direct(path) if includer not in seen]
            seen.update(fresh)
            queue.extend(dict.fromkeys(fresh))


def _beside(includer: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(includer), name.replace("\\", "/")))


def _shared(path: str, other: str) -> int:
    """How many directories two paths have in common."""
    return posixpath.commonprefix([path, other]).count("/")

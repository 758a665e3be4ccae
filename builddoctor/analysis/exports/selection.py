"""Which files are worth reading properly, and for which names, by their skims."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from builddoctor.cxx.exports.skim import Skim
from builddoctor.cxx.includes import Includers


class Selection(NamedTuple):
    """For each chosen file, the names whose uses are sought; and the names to parse."""

    files: dict[str, frozenset[str]]
    names: frozenset[str] | None


def bare(name: str) -> str:
    return name.rpartition(":")[2]


def everything(skims: Mapping[str, Skim]) -> Selection:
    """For a source tree, whose definitions say which library holds what."""
    loose = {bare(name) for skim in skims.values() for name in skim.loose}
    loose |= {name.partition(":")[0] for skim in skims.values() for name in skim.loose}
    files = {path: frozenset(loose.intersection(each.words)) for path, each in skims.items()}
    return Selection(files, None)


def stream_operators(skims: Mapping[str, Skim]) -> Selection:
    """The files with an unmarked operator for a marked class, and those that name it in theirs."""
    marked = {name for skim in skims.values() for name, _ in skim.marked if name in skim.classes}
    classes = {name for skim in skims.values() for name in skim.operands & marked}
    files = [
        path
        for path, skim in skims.items()
        if not classes.isdisjoint(skim.operands.union(skim.classes, skim.defined_for))
    ]
    return Selection(dict.fromkeys(files, frozenset()), frozenset(["operator"]))


class Shortlist:
    """For a wheel: the names about which a second fact may hold, and the files to read."""

    def __init__(
        self, skims: Mapping[str, Skim], includers: Includers, is_shipped: Callable[[str], bool]
    ) -> None:
        """`is_shipped` tells the headers of the libraries at hand."""
        self._skims, self._includers = skims, includers
        self._is_shipped = functools.cache(is_shipped)
        self._shipped = [
            path for path, x in skims.items() if (x.loose or x.peculiar) and self._is_shipped(path)
        ]
        self._declarers: defaultdict[str, set[str]] = defaultdict(set)
        self._bases: defaultdict[str, set[str]] = defaultdict(set)
        # For each class, the files that derive from it or define its members.
        self._extenders: defaultdict[str, set[str]] = defaultdict(set)
        self._marked = {name for skim in skims.values() for name, _ in skim.marked}
        for path, skim in skims.items():
            for name in (*skim.declared, *skim.classes):
                self._declarers[name].add(path)
            for name, bases in skim.classes.items():
                self._bases[name].update(bases)
            qualifiers = (name.partition("::")[0] for name in skim.declared if "::" in name)
            for name in itertools.chain(qualifiers, *skim.classes.values()):
                self._extenders[name].add(path)

    def select(self, marked: Iterable[tuple[str, str]]) -> Selection:
        """`marked` are further suspects, each a header and a name."""
        files: defaultdict[str, set[str]] = defaultdict(set)
        names = set()
        uses = list(self._uses())
        for path, name in (*marked, *self._declared(), *(use[:2] for use in uses)):
            names.add(bare(name))
            for other in (path, *self._namesakes(name)):
                files.setdefault(other, set())
        for _, name, user in uses:
            files[user].add(bare(name))
        return Selection({path: frozenset(used) for path, used in files.items()}, frozenset(names))

    def _namesakes(self, name: str) -> list[str]:
        """The headers that may define it inline, mark it, or declare what hides it."""
        found = self._declarers[name] if name != "operator" else ()
        skims, is_included = self._skims, self._includers.direct
        return [x for x in found if self._is_shipped(x) and (is_included(x) or skims[x].marked)]

    def _declared(self) -> Iterator[tuple[str, str]]:
        of_marked = {base for name in self._marked for base in self._bases.get(name, ())}
        for path in self._shipped:
            skim = self._skims[path]
            beside = {name for name, _ in skim.marked}
            owners = {name.partition("::")[0] for name in skim.loose if "::" in name}
            names = skim.peculiar | (skim.loose & beside - {"operator"}) | (owners & of_marked)
            names |= {x for x in skim.loose & self._marked if x in skim.friends - {"operator"}}
            if operands := skim.operands & self._marked & self._bases.keys():
                names |= {"operator", *operands}
            for owner in owners:
                lineage = self._lineage(owner)
                if any(word.lower().endswith(("exception", "error")) for word in lineage - {owner}):
                    names |= lineage & self._bases.keys()
            for base in owners & of_marked:
                names |= {x for x in self._marked if base in self._bases.get(x, ())}
            yield from ((path, name) for name in names)

    def _lineage(self, name: str) -> set[str]:
        found, pending = {name}, [name]
        while pending:
            fresh = self._bases.get(pending.pop(), set()) - found
            pending += fresh
            found |= fresh
        return found

    def _uses(self) -> Iterator[tuple[str, str, str]]:
        """Each unmarked name with its header, and a header that may use it."""
        loose = [(path, name) for path in self._shipped for name in self._skims[path].loose]
        words = {bare(name) for _, name in loose} - {"operator"}
        words |= {name.partition("::")[0] for _, name in loose}
        users: defaultdict[str, set[str]] = defaultdict(set)
        for path, skim in self._skims.items():
            for word in words.intersection(skim.words):
                users[word].add(path)
        for path, name in loose:
            owner, _, word = name.rpartition("::")
            found = users[word] if word != "operator" else set()
            # A member is reached through its class, which its user then names or extends.
            if owner and owner != word:
                found = found & {path, *users[owner], *self._extenders[owner]}
            elif len(self._declarers[word]) > 1 and found:
                found = found & {path, *self._includers.direct(path)}
            found = self._seeing(path, found) if found else found
            if not owner and len(self._declarers[word]) == 1 and len(found) > 1:
                # Nothing else has that name, so any header shows the use: the shortest does.
                found &= {path, min(found - {path}, key=lambda x: (self._skims[x].size, x))}
            yield from ((path, name, user) for user in found)

    def _seeing(self, header: str, users: set[str]) -> set[str]:
        """Those that include a header, or are a part of it."""
        unsure = set(users)
        above = self._includers.nearest_first([header])
        while unsure and (path := next(above, None)):
            unsure.discard(path)
        return users - {x for x in unsure if header not in self._includers.direct(x)}

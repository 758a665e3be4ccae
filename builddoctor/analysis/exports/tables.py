"""An artifact's export tables, asked about names as a header spells them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache

from builddoctor.artifacts.model import Member
from builddoctor.binaries.demangling import demangle, qualified_name
from builddoctor.binaries.symbol_index import by_identifier
from builddoctor.cxx.syntax import lexer
from builddoctor.cxx.syntax.declarations import Declared, Name, is_named, name_parts
from builddoctor.platforms.file_patterns import extension_name


class ExportTables:
    """The libraries' exports. Nobody links to a program or to an extension module."""

    def __init__(self, native: list[Member]) -> None:
        self._native = native
        self._libraries: dict[str, dict[str, list[str]]] = {}
        self._holders: dict[str, set[str]] = {}
        for member in native:
            named = extension_name(member.name)
            binaries = [each for each in member.binaries if not each.executable]
            if binaries and not (named and named.certain):
                symbols = [symbol for each in binaries for symbol in each.exports.all]
                self._libraries[member.name] = by_identifier(symbols)

    def holding(self, identifier: str) -> set[str]:
        """The libraries that export something of this name, in any scope."""
        if identifier not in self._holders:
            libraries = self._libraries.items()
            self._holders[identifier] = {name for name, index in libraries if identifier in index}
        return self._holders[identifier]

    def symbols_of(self, declared: Declared) -> dict[str, set[str]]:
        """Each exported overload of a name, demangled, with the libraries that export it."""
        found = defaultdict(set)
        for library, index in self._libraries.items():
            for symbol in _named(index, declared):
                found[demangle(symbol)].add(library)
        return found

    def mentions(self, identifier: str) -> bool:
        """Whether any export is, or belongs to, an instance of the class template."""
        itanium, msvc = self.holding(identifier), f"?${identifier}@"
        symbols = (x for index in self._libraries.values() for each in index.values() for x in each)
        return bool(itanium) or any(msvc in symbol for symbol in symbols)

    def is_unresolved(self, declared: Declared) -> bool:
        """Whether a binary imports something of this name that none exports."""
        return any(_named(self._imports, declared))

    @cached_property
    def _imports(self) -> dict[str, list[str]]:
        binaries = (each for member in self._native for each in member.binaries)
        groups = (group.names.all for each in binaries for group in each.imports)
        exported = (each.exports.all for member in self._native for each in member.binaries)
        return by_identifier(frozenset[str]().union(*groups).difference(*exported))

    def owners(self, marked: Iterable[tuple[str, str]]) -> dict[str, set[str]]:
        """For each macro, the libraries that export most of it: several, if there are variants."""
        votes: defaultdict[str, Counter[str]] = defaultdict(Counter)
        totals: Counter[str] = Counter()
        for name, macro in set(marked):
            votes[macro].update(self.holding(name))
            totals[macro] += 1
        owners: dict[str, set[str]] = {}
        shares = {x: max(counts.values(), default=0) / totals[x] for x, counts in votes.items()}
        for macro in sorted(shares, key=lambda name: (-shares[name], name)):
            most = max(votes[macro].values(), default=0)
            best = {library for library, number in votes[macro].items() if number == most}
            # A few names in common are other libraries' own, while the macro's is absent.
            is_unclaimed = most > 1 and all(map(best.isdisjoint, owners.values()))
            if shares[macro] >= (1 / 3 if is_unclaimed else 1 / 2):
                owners[macro] = best
        return owners


def _named(index: dict[str, list[str]], declared: Declared) -> Iterator[str]:
    keys = {declared.name[-1], _identifier(declared.name)}
    if declared.name[-1].startswith("operator") and any(map(lexer.is_macro_name, declared.name)):
        keys = set(index)  # a macro hides the namespace that it is listed under
    wanted = declared._replace(name=tuple(part.replace(" ", "") for part in declared.name))
    for symbol in (symbol for key in keys for symbol in index.get(key, ())):
        if (parts := _parts(symbol)) and is_named(wanted, parts, hidden_scopes=True):
            yield symbol


# Each operator of a header is compared with many of the same symbols.
@lru_cache(maxsize=65536)
def _parts(symbol: str) -> Name:
    return tuple(part.replace(" ", "") for part in name_parts(qualified_name(symbol)))


def _identifier(name: Name) -> str:
    return next((part for part in reversed(name) if lexer.is_name(part)), "")


def parameter_count(demangled: str) -> int | None:
    """How many parameters a function has. None for data, or for a C name, which does not say."""
    tokens = lexer.tokenize(demangled[: demangled.rfind(")") + 1])
    depth = 0
    for index in reversed(range(len(tokens))):
        depth += {")": 1, "(": -1}.get(tokens[index], 0)
        if not depth:
            inside = tokens[index + 1 : -1]
            return 0 if inside == ["void"] else len(lexer.split_commas(inside))
    return None

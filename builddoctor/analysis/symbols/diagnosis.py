"""Work out why each suspect symbol is not exported where it is sought."""

import enum
import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from builddoctor.analysis.headers.lookup import Declaration, find_declaration
from builddoctor.analysis.loading.entries import Role
from builddoctor.analysis.loading.simulation import Simulation
from builddoctor.analysis.symbols.binding import Unbound
from builddoctor.analysis.symbols.spelling import Difference, Overloads, Twin
from builddoctor.analysis.symbols.triage import Suspects, Triage
from builddoctor.binaries.demangling import qualified_name
from builddoctor.binaries.facts import Binary, Format
from builddoctor.loaders.loader import Image
from builddoctor.loaders.site import File
from builddoctor.model.errors import CannotCheckError, DamagedError
from builddoctor.platforms import providers

# Each lookup reads headers, and a few are enough to show the cause.
MOST_DECLARATIONS = 40
MOST_ORPHANS = 10


class SymbolCause(enum.Enum):
    HIDDEN = "hidden"
    INTEGER = "integer"
    STRING_ABI = "string-abi"
    NOT_LINKED = "not-linked"
    ABSENT = "absent"


class Diagnosis(NamedTuple):
    """Why one import does not resolve, with the library and declaration that show it."""

    unbound: Unbound
    symbol: str
    cause: SymbolCause
    provider: File | None = None
    twin: Twin | None = None
    declaration: Declaration | None = None


class Diagnostician:
    """Finds the cause for each suspect symbol."""

    def __init__(self, loaded: Simulation, triage: Triage) -> None:
        self._loaded, self._triage = loaded, triage
        self._wanted: defaultdict[Binary, set[str]] = defaultdict(set)
        self._files: dict[Binary, File] = {}
        for suspects in triage.suspects:
            for image in [*_providers(suspects.unbound), *self._orphans(suspects.unbound)]:
                self._wanted[image.binary] |= suspects.names
                self._files[image.binary] = image.file
        self._overloads = functools.cache(lambda binary: Overloads(binary, self._wanted[binary]))
        self._lender = functools.cache(loaded.preloading.lender)
        self._declarations: dict[tuple[object, str], Declaration | None] = {}

    def run(self) -> Iterator[Diagnosis]:
        for suspects in self._triage.suspects:
            elsewhere = self._elsewhere(suspects)
            for name in sorted(suspects.names):
                if diagnosis := self._diagnose(suspects, name, elsewhere.get(name)):
                    yield diagnosis

    def _diagnose(self, suspects: Suspects, name: str, exporter: File | None) -> Diagnosis | None:
        unbound = suspects.unbound
        if exporter and not unbound.library and self._is_global(unbound):
            return None
        # One that may come from elsewhere is a fault only if its types are what differs.
        is_excused = name in suspects.excuses
        find = Overloads.retyped if is_excused else Overloads.twin_of
        twins = [
            (twin, image)
            for image in _providers(unbound)
            if (twin := find(self._overloads(image.binary), name))
        ]
        for twin, image in twins:
            if twin.difference in (Difference.INTEGER, Difference.STRING_ABI):
                return Diagnosis(
                    unbound, name, SymbolCause(twin.difference.value), image.file, twin
                )
        if hidden := self._hidden(suspects, name, has_overload=bool(twins)):
            return hidden
        if is_excused:
            self._triage.excuse(name, suspects.excuses[name])
            return None
        if exporter:
            return Diagnosis(unbound, name, SymbolCause.NOT_LINKED, exporter)
        if twins:
            return Diagnosis(unbound, name, SymbolCause.ABSENT, twins[0][1].file, twins[0][0])
        is_free = not (unbound.library or providers.framework_owning(name))
        if is_free and (source := self._unseen_source(unbound)):
            self._triage.unchecked[source].add(name)
            return None
        return Diagnosis(
            unbound, name, SymbolCause.ABSENT, unbound.library.file if unbound.library else None
        )

    def _unseen_source(self, unbound: Unbound) -> str | None:
        """What may have put symbols into the global scope, and cannot be examined."""
        if self._loads_globally(unbound):
            return "whatever the package loads with RTLD_GLOBAL"
        # On macOS, all that an earlier import has loaded is global.
        is_global = unbound.image.binary.format is Format.MACHO
        return (
            self._lender(unbound.entry.loader, "")
            if is_global and unbound.entry.role is not Role.EXECUTABLE
            else None
        )

    def _loads_globally(self, unbound: Unbound) -> bool:
        return unbound.entry.role is not Role.EXECUTABLE and self._loaded.sources.loads_globally

    def _is_global(self, unbound: Unbound) -> bool:
        """Whether the symbols of a file that is not linked are visible all the same."""
        if unbound.entry.role is Role.EXECUTABLE:
            return False
        is_global = unbound.image.binary.format is Format.MACHO or self._loads_globally(unbound)
        return is_global or self._is_plug_in(unbound)

    def _is_plug_in(self, unbound: Unbound) -> bool:
        entry = unbound.entry
        return not self._loaded.usage.is_direct(
            entry.member, entry.loader.root.binary, entry.loader.system
        )

    def _elsewhere(self, suspects: Suspects) -> dict[str, File]:
        """The files outside its scope that export each name: the artifact's, then a framework's."""
        site, binary = self._loaded.site, suspects.unbound.image.binary
        found = self._loaded.exporters(frozenset(suspects.names))
        for framework in providers.FRAMEWORKS:
            wheel = self._loaded.dependencies.companion_named(framework.name)
            left = set(filter(framework.owns, suspects.names - found.keys())) if wheel else set()
            names = (
                (m.basename for m in wheel.members.values() if "/lib/" in f"/{m.name}")
                if wheel and left
                else ()
            )
            libraries = [
                f for n in names if providers.provider_of(n) is framework for f in site.named(n)
            ]
            site.prefetch(libraries)
            for file in libraries:
                for other in (item for item in file.member.binaries if item.arch == binary.arch):
                    found.update(dict.fromkeys(left & other.exports.all, file))
        in_scope = {image.file.member for image in suspects.unbound.scope}
        return {name: file for name, file in found.items() if file.member not in in_scope}

    def _hidden(self, suspects: Suspects, name: str, *, has_overload: bool) -> Diagnosis | None:
        if providers.CXX_RUNTIME.owns(name):
            return None  # any library may hold a private copy of the runtime
        unbound = suspects.unbound
        images = _providers(unbound)
        for image in [*images, *self._orphans(unbound)]:
            if name in self._definitions[image.binary] and (
                image in images or not self._is_plug_in(unbound)
            ):
                declaration = self._declaration(image.file, name)
                return Diagnosis(unbound, name, SymbolCause.HIDDEN, image.file, None, declaration)
        # A stripped library shows nothing, but its header does.
        for image in images if name not in suspects.excuses and not has_overload else ():
            declaration = self._declaration(image.file, name)
            if declaration and declaration.macro is None:
                return Diagnosis(
                    unbound, name, SymbolCause.HIDDEN, _likeliest(images, name), None, declaration
                )
        return None

    def _orphans(self, unbound: Unbound) -> list[Image]:
        """Shipped libraries that nothing links: a linker drops one that exports nothing needed."""
        if unbound.library:
            return []
        return [
            image
            for image in self._unlinked
            if image.binary.arch == unbound.image.binary.arch and image not in unbound.scope
        ]

    @functools.cached_property
    def _unlinked(self) -> list[Image]:
        entries = (entry for entry in self._loaded.entries if entry.role is Role.LIBRARY)
        return [entry.loader.root for entry in entries][:MOST_ORPHANS]

    @functools.cached_property
    def _definitions(self) -> dict[Binary, frozenset[str]]:
        """For each library, those of the names at issue that it defines and hides."""
        scanner = self._loaded.site.scanner
        futures = {
            binary: scanner.defined_symbols(self._files[binary].member, binary.arch, names)
            for binary, names in self._wanted.items()
        }
        found = {}
        for binary, future in futures.items():
            try:
                found[binary] = future.result() - binary.exports.all
            except (DamagedError, CannotCheckError):
                found[binary] = frozenset()  # the symbol is still reported, with a plainer cause
        return found

    def _declaration(self, provider: File, symbol: str) -> Declaration | None:
        key = provider.artifact, symbol
        may_look = key not in self._declarations and len(self._declarations) < MOST_DECLARATIONS
        if provider.artifact and may_look:
            self._declarations[key] = find_declaration(provider.artifact, qualified_name(symbol))
        return self._declarations.get(key)


def _providers(unbound: Unbound) -> list[Image]:
    return [
        image
        for image in unbound.scope
        if image is not unbound.image and not image.binary.executable
    ]


def _likeliest(images: list[Image], symbol: str) -> File:
    """The library that exports most from the symbol's own class or namespace."""
    scopes = qualified_name(symbol).split("::")[:-1]

    def neighbours(image: Image) -> int:
        return sum(all(scope in name for scope in scopes) for name in image.binary.exports.all)

    return max(images, key=neighbours).file if scopes else images[0].file

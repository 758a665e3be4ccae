"""Why a library that the loader's search does not find may be there all the same."""

import functools
from collections.abc import Sequence
from fnmatch import fnmatchcase

from builddoctor.analysis.loading.preloading import Preloading
from builddoctor.analysis.python.loading_calls import Effect
from builddoctor.binaries.facts import Format, Need
from builddoctor.loaders.loader import Image, Loader, Resolution, Status
from builddoctor.loaders.site import File, shared_depth
from builddoctor.model.english import listing
from builddoctor.platforms import interpreter, providers
from builddoctor.platforms.file_patterns import has_repair_hash
from builddoctor.platforms.providers import Origin, frameworks_of


class Fallback:
    """Gives a status to each library that a loader's search does not find."""

    def __init__(self, preloading: Preloading, external: Sequence[str]) -> None:
        self._site, self.dependencies = preloading.site, preloading.dependencies
        self._preloading, self._external = preloading, external

    def __call__(self, loader: Loader, image: Image, need: Need) -> Resolution:
        name = need.name
        if loader.system.format is Format.PE:
            if interpreter.ships_with_python(name, self._site.artifact.tags):
                return Resolution(Status.INTERPRETER)
        elif interpreter.LIBPYTHON.search(name):
            return Resolution(Status.INTERPRETER)
        copies = self._copies(loader, name)
        loadable = [file for file in copies if loader.slice_of(file)]
        for file in loadable if not loader.root.binary.executable else ():
            if how := self._preloading.how(loader, file, name):
                return Resolution(Status.PRELOADED, file, how)
        if self.is_external(name):
            return Resolution(Status.EXTERNAL, note="users supply it")
        if loadable and not self._comes_with_framework(loader, name):
            closest = max(loadable, key=lambda file: shared_depth(file.path, image.file.path))
            return Resolution(Status.UNREACHABLE, closest)
        for file in copies if not loadable else ():
            if file.member.contents and file.member.contents.head is not None:
                return Resolution(
                    Status.MISMATCHED if file.member.binaries else Status.CORRUPT, file
                )
        if source := self._expected_from(loader, image, name):
            return Resolution(Status.UNCHECKED, note=source)
        return Resolution(Status.MISSING)

    def _comes_with_framework(self, loader: Loader, name: str) -> bool:
        """Whether importing a framework will have loaded its namesake, from a wheel not given."""
        provider, root = providers.provider_of(name), loader.root.binary
        return (
            provider is not None
            and any(provider in item.loads_globally for item in frameworks_of(root.needed_names))
            and not (root.executable or has_repair_hash(name))
            and bool(self.dependencies.bringing(provider))
        )

    def is_external(self, name: str) -> bool:
        spellings = name.lower(), name.rpartition("/")[2].lower()
        return any(fnmatchcase(text, glob.lower()) for glob in self._external for text in spellings)

    def _copies(self, loader: Loader, name: str) -> list[File]:
        leaf = name.rpartition("/")[2]
        files = [file for file in self._site.named(leaf) if loader.folds_case or file.name == leaf]
        # In a directory, a symlink may give one of these the name that is needed.
        renamed = self._by_own_name.get(name, [])
        return files or [self._site.find(f"{file.directory}/{leaf}") or file for file in renamed]

    @functools.cached_property
    def _by_own_name(self) -> dict[str, list[File]]:
        """Its libraries by SONAME: without symlinks, libfoo.so.1 may be libfoo.so.1.2."""
        files: dict[str, list[File]] = {}
        for member in self._site.artifact.native:
            if name := member.binaries[0].own_name:
                files.setdefault(name, []).append(self._site.own[member])
        return files

    def _expected_from(self, loader: Loader, image: Image, name: str) -> str | None:
        provider = providers.provider_of(name)
        if provider and provider.origin is Origin.DRIVER:
            return provider.name
        if provider and provider.origin in (Origin.COMPILER, Origin.REDISTRIBUTABLE):
            return None
        if interpreter.PYTHON_DLL.fullmatch(name.lower()):
            return None
        known = self.dependencies.bringing(provider) if provider else []
        if known or (provider and provider.is_framework):
            closer = [item for item in known if providers.resembles(name, item)]
            return listing(closer or known, 3)
        if name.startswith("/"):
            return None
        paths = (place.path for place in loader.places(image, name) if place.path)
        owners = {d for path in paths for d in self.dependencies.owning(path.rpartition("/")[0])}
        if loader.system.format is Format.PE and not owners and self.dependencies.outstanding:
            code = self._preloading.code
            calls = (*code.calls(Effect.DLL_DIRECTORY), *code.calls(Effect.ENVIRONMENT))
            words = (word for _, call in calls for word in call.strings | call.names)
            owners = set(self.dependencies.named_like(w for w in words if w.isidentifier()))
        return listing(self.dependencies.named_like([name]) or sorted(owners), 3)

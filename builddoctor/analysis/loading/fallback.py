"""Where a library that the loader's search does not find could come from."""

import functools
import posixpath
from collections.abc import Sequence
from fnmatch import fnmatchcase

from builddoctor.analysis.loading.preloading import Preloading
from builddoctor.binaries.facts import Format, Need
from builddoctor.loaders.loader import Image, Loader, Resolution, Status
from builddoctor.loaders.site import File, shared_depth
from builddoctor.model.english import listing
from builddoctor.platforms import interpreter, providers
from builddoctor.platforms.file_patterns import has_repair_hash
from builddoctor.platforms.providers import Origin, Provider, frameworks_of


class Fallback:
    """Gives a status to each library that a loader's search does not find."""

    def __init__(self, preloading: Preloading, external: Sequence[str]) -> None:
        self._site, self.dependencies = preloading.site, preloading.dependencies
        self._preloading, self._external = preloading, external

    def __call__(self, loader: Loader, image: Image, need: Need) -> Resolution:
        name = need.name
        if self._comes_with_python(loader, name):
            return Resolution(Status.INTERPRETER)
        copies = self._copies(loader, name)
        loadable = [file for file in copies if loader.slice_of(file)]
        if preloaded := self._preloaded(loader, image, name, loadable):
            return preloaded
        if self.is_external(name):
            return Resolution(Status.EXTERNAL, note="users supply it")
        if loadable and not self._loaded_by_framework(loader, name):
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

    def _comes_with_python(self, loader: Loader, name: str) -> bool:
        if loader.system.format is not Format.PE:
            return interpreter.LIBPYTHON.search(name) is not None
        # A program is a process of its own, which does not search Python's directory.
        tags = self._site.artifact.tags
        return not loader.root.binary.executable and interpreter.ships_with_python(name, tags)

    def _preloaded(
        self, loader: Loader, image: Image, name: str, files: list[File]
    ) -> Resolution | None:
        root, usage = loader.root, self._preloading.usage
        if root.binary.executable or not files:
            return None
        if not (
            self._site.on_disk or usage.is_direct(root.file.member, root.binary, loader.system)
        ):
            for file in files:
                if loader.answers_to(file, name) or (
                    loader.system.libc == "musl" and file.name == name
                ):
                    return Resolution(Status.PRELOADED, file, "a plug-in's host may load it")
        for file in files:
            if how := self._preloading.how(loader, image, file, name):
                return Resolution(Status.PRELOADED, file, how)
        return None

    def _loaded_by_framework(self, loader: Loader, name: str) -> bool:
        """Whether importing a framework will have loaded its namesake, from a wheel not given."""
        provider, root = providers.provider_of(name), loader.root.binary
        linked = frameworks_of(
            x for image in loader.images.values() for x in image.binary.needed_names
        )
        return (
            provider is not None
            and any(provider in item.loads_globally for item in linked)
            and not root.executable
            and bool(self.dependencies.bringing(provider))
        )

    def is_external(self, name: str) -> bool:
        spellings = name.lower(), name.rpartition("/")[2].lower()
        return any(fnmatchcase(text, glob.lower()) for glob in self._external for text in spellings)

    def _copies(self, loader: Loader, name: str) -> list[File]:
        leaf = loader.file_name(name)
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
        provider, dependencies = providers.provider_of(name), self.dependencies
        if provider and provider.is_framework:
            return listing(dependencies.bringing(provider))
        if provider and provider.origin in (Origin.COMPILER, Origin.REDISTRIBUTABLE):
            return listing(sorted(dependencies.outstanding), 3) * self._site.artifact.shares_prefix
        # No installation of a toolkit lies at @loader_path.
        if provider and not provider.can_be_bundled and not name.startswith("@loader_path"):
            return self._bringing(provider, name) or provider.name
        if provider and self._loaded_by_framework(loader, name) and not name.startswith("/"):
            return self._bringing(provider, name)
        if name.startswith("/") or interpreter.PYTHON_DLL.fullmatch(name.lower()):
            return None
        paths = [place.path for place in loader.places(image, name) if place.path]
        homes = (posixpath.dirname(posixpath.normpath(path)) for path in paths)
        if owners := dict.fromkeys(x for home in homes for x in dependencies.owning(home)):
            return listing(owners, 3)
        # What another package has loaded answers only to a name that is not private or a path.
        is_private = has_repair_hash(name) or name.startswith("@loader_path")
        return (
            None
            if is_private or loader.root.binary.executable
            else self._preloading.lender(loader, name)
        )

    def _bringing(self, provider: Provider, name: str) -> str:
        known = self.dependencies.bringing(provider)
        return listing([item for item in known if providers.resembles(name, item)] or known, 3)

"""Why a library that the loader's search does not find may be there all the same."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from builddoctor.artifacts.model import Artifact, Member
from builddoctor.binaries.facts import Format, Need
from builddoctor.loaders.dependencies import Dependencies
from builddoctor.loaders.import_order import ImportOrder
from builddoctor.loaders.process import Image, Outcome, Process, Status
from builddoctor.loaders.python_calls import Effect
from builddoctor.loaders.python_code import PythonCode
from builddoctor.loaders.site import File, Site, shared_depth
from builddoctor.phrases import listing
from builddoctor.platforms import interpreter, providers
from builddoctor.platforms.providers import Source


class Fallback:
    """`load_alone` gives an extension's process as the loader's search alone would leave it."""

    def __init__(
        self, site: Site, external: Sequence[str], load_alone: Callable[[Member], list[Process]]
    ) -> None:
        self._site, self._external, self._load_alone = site, external, load_alone
        self.dependencies = Dependencies(site)
        self.code_of = functools.cache(functools.partial(PythonCode, site))
        self.import_order = ImportOrder(site, self.code_of(site.artifact))
        self._preloaders: dict[object, Member | None] = {}

    def __call__(self, process: Process, image: Image, need: Need) -> Outcome:
        name = need.name
        if process.system.format is Format.PE:
            if interpreter.ships_with_python(name, self._site.artifact.tags):
                return Outcome(Status.INTERPRETER)
        elif interpreter.LIBPYTHON.search(name):
            return Outcome(Status.INTERPRETER)
        copies = self._copies(process, name)
        loadable = [file for file in copies if process.slice_of(file)]
        for file in loadable if not process.root.binary.executable else ():
            if how := self._preloading(process, file, name):
                return Outcome(Status.PRELOADED, file, how)
        if self._is_external(name):
            return Outcome(Status.EXTERNAL, note="users supply it")
        if loadable and not self._comes_with_torch(process, name):
            closest = max(loadable, key=lambda file: shared_depth(file.path, image.file.path))
            return Outcome(Status.UNREACHABLE, closest)
        for file in copies if not loadable else ():
            if file.member.contents and file.member.contents.head is not None:
                return Outcome(Status.MISMATCHED if file.member.binaries else Status.CORRUPT, file)
        if source := self._expected_from(process, image, name):
            return Outcome(Status.UNCHECKED, note=source)
        return Outcome(Status.MISSING)

    def _comes_with_torch(self, process: Process, name: str) -> bool:
        """Whether importing torch will have loaded one of this name, from a wheel not given."""
        provider = providers.provider_of(name)
        needs = process.root.binary.needs
        return (
            provider is not None
            and provider in providers.GLOBAL_WITH_TORCH
            and not (process.root.binary.executable or providers.has_repair_hash(name))
            and any(providers.provider_of(need.name) is providers.TORCH for need in needs)
            and bool(self.dependencies.bringing(provider))
        )

    def _is_external(self, name: str) -> bool:
        spellings = name.lower(), name.rpartition("/")[2].lower()
        return any(fnmatchcase(text, glob.lower()) for glob in self._external for text in spellings)

    def _copies(self, process: Process, name: str) -> list[File]:
        leaf = name.rpartition("/")[2]
        files = [file for file in self._site.named(leaf) if process.folds_case or file.name == leaf]
        return files or self._by_own_name.get(name, [])

    @functools.cached_property
    def _by_own_name(self) -> dict[str, list[File]]:
        """A wheel holds no symlinks, so libfoo.so.1 may be there only as libfoo.so.1.2."""
        files: dict[str, list[File]] = {}
        for member in self._site.artifact.native:
            if name := member.binaries[0].own_name:
                files.setdefault(name, []).append(self._site.own[member])
        return files

    def _preloading(self, process: Process, file: File, name: str) -> str | None:
        """How the Python that runs first makes `file` available, if it does."""
        own = self._site.artifact
        answers = process.answers_to(file, name)
        provider = providers.provider_of(name)
        if answers and file.artifact and file.artifact is not own and self._torch_loads(file):
            return "importing torch loads it"
        if answers and provider and file.artifact is not own and self._has_torch(provider):
            return "importing torch loads it"
        for artifact in dict.fromkeys(filter(None, (own, file.artifact))):
            if source := self._by_python(artifact, process, file, answers):
                return f"{source.name} may load it first, or add its directory"
        for member in self.import_order.before(process.root.file):
            for earlier in self._load_alone(member):
                if file.member in earlier.images and (answers or file.name == name):
                    return f"{member.basename} is imported first, and loads it"
        if file.artifact and file.artifact is not own and self._has_extensions(file):
            return f"importing {file.artifact.project or file.artifact.label} may load it"
        return None

    def _by_python(
        self, artifact: Artifact, process: Process, file: File, answers: bool
    ) -> Member | None:
        effects = []
        if process.system.format is Format.PE:
            # Since Python 3.8, PATH has no say in an import. It still has in other ways of loading.
            version = interpreter.exact_python(self._site.artifact.tags)
            path_counts = not process.root.binary.python_modules or (version and version < (3, 8))
            effects = [Effect.DLL_DIRECTORY, *([Effect.ENVIRONMENT] if path_counts else [])]
        key = artifact, file, answers, len(effects)
        if key not in self._preloaders:
            code = self.code_of(artifact)
            adder = next(filter(None, (code.adds_directory(file, item) for item in effects)), None)
            self._preloaders[key] = adder or (code.opens(file) if answers else None)
        return self._preloaders[key]

    def _torch_loads(self, file: File) -> bool:
        return self._site.top_level(file.path) == providers.TORCH.name

    def _has_torch(self, provider: providers.Provider) -> bool:
        is_there = providers.TORCH.name in self.dependencies.supplied
        return provider is providers.TORCH or (is_there and bool(provider.brought_by(["torch"])))

    def _has_extensions(self, file: File) -> bool:
        """Whether the artifact imports a companion whose own extensions can load its libraries."""
        top = self._site.top_level(file.path)
        assert file.artifact
        names = (interpreter.extension_name(name) for name in file.artifact.members)
        return (
            any(name and not name.module.startswith("lib") for name in names)
            and top is not None
            and self.code_of(self._site.artifact).imports(top.partition(".")[0])
        )

    def _expected_from(self, process: Process, image: Image, name: str) -> str | None:
        provider = providers.provider_of(name)
        if provider and provider.source is Source.DRIVER:
            return provider.name
        if provider and provider.source in (Source.COMPILER, Source.REDISTRIBUTABLE):
            return None
        if interpreter.PYTHON_DLL.fullmatch(name.lower()):
            return None
        known = self.dependencies.bringing(provider) if provider else []
        if known or (provider and provider.source is Source.WHEEL):
            closer = [item for item in known if providers.resembles(name, item)]
            return listing(closer or known, 3)
        if name.startswith("/"):
            return None
        paths = (place.path for place in process.places(image, name) if place.path)
        owners = {d for path in paths for d in self.dependencies.owning(path.rpartition("/")[0])}
        if process.system.format is Format.PE and not owners and self.dependencies.outstanding:
            code = self.code_of(self._site.artifact)
            calls = (*code.calls(Effect.DLL_DIRECTORY), *code.calls(Effect.ENVIRONMENT))
            words = (word for _, call in calls for word in call.strings | call.names)
            owners = set(self.dependencies.named_like(w for w in words if w.isidentifier()))
        return listing(self.dependencies.named_like([name]) or sorted(owners), 3)

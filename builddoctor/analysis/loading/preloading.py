"""Whether the Python that runs before an entry point makes a library available to it."""

import functools
from collections.abc import Callable, Iterable

from builddoctor.analysis.loading.dependencies import Dependencies
from builddoctor.analysis.python.import_order import ImportOrder
from builddoctor.analysis.python.loading_calls import Effect
from builddoctor.analysis.python.package_code import PythonCode
from builddoctor.artifacts.model import Artifact, Member
from builddoctor.binaries.facts import Format
from builddoctor.loaders.loader import Loader
from builddoctor.loaders.site import File, Site
from builddoctor.platforms import interpreter, providers
from builddoctor.platforms.file_patterns import extension_name

# Of a dependency's, those nearest its top are read to see what they load.
MOST_EXTENSIONS_TRIED = 20


class Preloading:
    """The ways in which Python can load a library first. `load_alone` uses only the search."""

    def __init__(
        self, site: Site, dependencies: Dependencies, load_alone: Callable[[File], list[Loader]]
    ) -> None:
        self.site, self.dependencies, self._load_alone = site, dependencies, load_alone
        self._code_of = functools.cache(functools.partial(PythonCode, site))
        self.code = self._code_of(site.artifact)
        self.import_order = ImportOrder(site, self.code)

    def how(self, loader: Loader, file: File, name: str) -> str | None:
        """How `file` comes to meet the need for `name`, if it does."""
        answers = loader.answers_to(file, name)
        other = file.artifact if file.artifact is not self.site.artifact else None
        if answers and other and (framework := self._framework_that_loads(file, name)):
            return f"importing {framework} loads it"
        if source := self._by_python(self.code, loader, file, answers):
            return f"{source.name} may load it first, or add its directory"
        if not answers and file.name != name:
            return None
        before = (self.site.own[m] for m in self.import_order.before(loader.root.file))
        if earlier := self._first_to_load(file, before):
            return f"{earlier.name} is imported first, and loads it"
        if other and self.imports_owner_of(file) and self.owner_loads(loader, file, name):
            return f"importing {other.project or other.label} loads it"
        return None

    def imports_owner_of(self, file: File) -> bool:
        top = self.site.top_level(file.path)
        project = file.artifact.project.replace("-", "_") if file.artifact else ""
        return any(self.code.imports(x) for x in ((top or "").partition(".")[0], project) if x)

    def owner_loads(self, loader: Loader, file: File, name: str) -> bool:
        """Whether importing the dependency that has a library makes that available."""
        owner = file.artifact
        if owner is None or owner is self.site.artifact:
            return False
        if self._by_python(self._code_of(owner), loader, file, loader.answers_to(file, name)):
            return True
        return self._first_to_load(file, self._extensions_of(owner)) is not None

    def _extensions_of(self, artifact: Artifact) -> list[File]:
        names = (name for name in artifact.members if extension_name(name))
        likely = sorted(names, key=lambda name: (name.count("/"), "/lib" in f"/{name}"))
        files = (f for name in likely[:MOST_EXTENSIONS_TRIED] for f in self.site.named(name))
        return [
            file
            for file in files
            if file.artifact is artifact and any(b.python_modules for b in self.site.binaries(file))
        ]

    def _first_to_load(self, library: File, extensions: Iterable[File]) -> File | None:
        for extension in extensions:
            if any(library.member in loader.images for loader in self._load_alone(extension)):
                return extension
        return None

    def _framework_that_loads(self, file: File, name: str) -> str | None:
        provider, top = providers.provider_of(name), self.site.top_level(file.path)
        for framework in providers.FRAMEWORKS:
            is_required = provider is not None and provider.brought_by([framework.name])
            if (
                provider is framework
                or top == framework.install_directory
                or (is_required and framework.name in self.dependencies.supplied)
            ):
                return framework.name
        return None

    def _by_python(
        self, code: PythonCode, loader: Loader, file: File, answers: bool
    ) -> Member | None:
        effects = []
        if loader.system.format is Format.PE:
            # Since Python 3.8, PATH has no say in an import. It still has in other ways of loading.
            version = interpreter.exact_python(self.site.artifact.tags)
            path_counts = not loader.root.binary.python_modules or (version and version < (3, 8))
            effects = [Effect.DLL_DIRECTORY, *([Effect.ENVIRONMENT] if path_counts else [])]
        module = next(iter(loader.root.binary.python_modules), "") if code is self.code else ""
        for effect in effects:
            if source := code.adds_directory(file, effect, before=module):
                return source
        return code.opens(file, before=module) if answers else None

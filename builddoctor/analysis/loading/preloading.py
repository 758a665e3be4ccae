"""What the Python that runs before an entry point does for a library that it needs."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from builddoctor.analysis.loading.dependencies import Dependencies
from builddoctor.analysis.loading.usage import Usage
from builddoctor.analysis.python import paths
from builddoctor.analysis.python.graph import ImportGraph
from builddoctor.analysis.python.steps import Action, Step
from builddoctor.analysis.python.values import ANY, pattern
from builddoctor.artifacts.model import Artifact
from builddoctor.binaries.facts import Format
from builddoctor.loaders import windows
from builddoctor.loaders.loader import Image, Loader
from builddoctor.loaders.site import File, Site
from builddoctor.model.english import listing
from builddoctor.platforms import providers
from builddoctor.platforms.file_patterns import extension_name

# Of a dependency's, those nearest its top are read to see what they load.
MOST_EXTENSIONS_TRIED = 20
# How far a route is followed after a load that fails inside `try`.
STEPS_TO_A_SECOND_TRY = 100


class Help(NamedTuple):
    """How a step makes a library available, in words."""

    how: str
    step: Step


Helper = Callable[[Step], str | None]


class Preloading:
    """The ways in which Python can load a library first. `load_alone` uses only the search."""

    def __init__(
        self,
        site: Site,
        dependencies: Dependencies,
        usage: Usage,
        load_alone: Callable[[File], list[Loader]],
    ) -> None:
        self.site, self.dependencies, self.usage = site, dependencies, usage
        self._load_alone = load_alone

    def how(self, loader: Loader, image: Image, file: File, name: str) -> str | None:
        """How `file` comes to meet an image's need for `name`, if it does."""
        owner = file.artifact if file.artifact is not self.site.artifact else None
        if owner and loader.answers_to(file, name) and (framework := self._framework(file, name)):
            return f"importing {framework} loads it"
        graph = self.usage.graph(loader.system)

        def helper(step: Step) -> str | None:
            if step.action is not Action.IMPORT_OTHER:
                return self._by_step(graph, step, loader, image, file, name)
            is_possible = owner and self._may_import(step.targets[0], file)
            is_loaded = is_possible and self.owner_loads(loader, image, file, name)
            return f"importing {step.targets[0]} loads it" if is_loaded else None

        return self._before(loader, helper)

    def lender(self, loader: Loader, name: str) -> str | None:
        """The requirements that Python gives a way to beforehand, and that may have a library."""
        dependencies, provider = self.dependencies, providers.provider_of(name)

        def helper(step: Step) -> str | None:
            found: list[str] = []
            for target in step.targets:
                if step.action is Action.IMPORT_OTHER:
                    found += dependencies.imported_as(target)
                    top = {target.partition(".")[0]} & dependencies.outstanding
                    found += provider.brought_by(top) if provider else ()
                elif step.action is Action.ADD_DLL_DIRECTORY:
                    found += self._owning(target)
                elif step.action is Action.OPEN and pattern(paths.name(target)).fullmatch(name):
                    found += self._owning(paths.directory(target))
            return listing(dict.fromkeys(found), 3) or None

        is_possible = dependencies.lenders or (provider and dependencies.bringing(provider))
        return self._before(loader, helper) if is_possible else None

    def _owning(self, directory: str) -> list[str]:
        is_unknown = directory.startswith(ANY)
        return self.dependencies.lenders if is_unknown else self.dependencies.owning(directory)

    def _before(self, loader: Loader, helper: Helper) -> str | None:
        """The help that comes in time: on importing its package, or else a module that names it."""
        graph, entry = self.usage.graph(loader.system), loader.root.file
        how, is_reached = _follow(graph, graph.around(entry), entry, helper)
        routes = () if how or is_reached else graph.further_routes(entry)
        found = (_follow(graph, route, entry, helper)[0] for route in routes)
        return how or next(filter(None, found), None)

    def _by_step(
        self, graph: ImportGraph, step: Step, loader: Loader, image: Image, file: File, name: str
    ) -> str | None:
        source, is_pe = step.source.name, loader.system.format is Format.PE
        if step.action in (Action.ADD_DLL_DIRECTORY, Action.SET_PATH):
            is_sought = is_pe and windows.searches(
                image.binary, windows.USER_DIRS | windows.DEFAULT_DIRS
            )
            is_sought = is_sought and loader.key(file.name) == loader.key(name)
            covers = is_sought and graph.covers(step, file.directory)
            return f"{source} adds its directory" if covers else None
        for earlier in graph.perhaps_loaded_by(step):
            if earlier is not loader.root.file and self._brings(earlier, file, name):
                what = "it" if earlier is file else f"{earlier.name}, and with that this,"
                return f"{source} loads {what} first"
        return None

    def _brings(self, earlier: File, library: File, name: str) -> bool:
        """Whether loading one file leaves a library in the process, under this name."""
        images = (loader.image_named(name) for loader in self._load_alone(earlier))
        return any(image and image.binary.own_name == _own_name(library) for image in images)

    def _may_import(self, module: str, file: File) -> bool:
        """Whether importing a module of another distribution may import a file's package."""
        top, own = module.partition(".")[0], self.site.top_level(file.path) or ""
        project = file.artifact.project.replace("-", "_") if file.artifact else ""
        return top in (own.partition(".")[0], project) or bool(
            self.dependencies.imported_as(module)
        )

    def owner_loads(self, loader: Loader, image: Image, file: File, name: str) -> bool:
        """Whether importing the dependency that has a library makes that available."""
        owner = file.artifact
        if owner is None or owner is self.site.artifact:
            return False
        graph = self.usage.graph(loader.system, owner)
        modules = graph.sources.modules.values()
        tops = (x for x in modules if x.file and not x.is_extension and _is_top(graph, x.path))
        steps = (step for module in tops for step in graph.route(module))
        if any(self._by_step(graph, step, loader, image, file, name) for step in steps):
            return True
        # An extension may import others, which no source shows.
        return any(self._brings(extension, file, name) for extension in self._extensions_of(owner))

    def _extensions_of(self, artifact: Artifact) -> list[File]:
        files = (x for x in self.site.files_of(artifact) if extension_name(x.name))
        likely = sorted(files, key=lambda file: (file.path.count("/"), file.name.startswith("lib")))
        return [
            file
            for file in likely[:MOST_EXTENSIONS_TRIED]
            if any(binary.python_modules for binary in self.site.binaries(file))
        ]

    def _framework(self, file: File, name: str) -> str | None:
        """The framework whose import loads a library of a dependency."""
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


def _own_name(file: File) -> str | None:
    return next((binary.own_name for binary in file.member.binaries), None)


def _is_top(graph: ImportGraph, path: str) -> bool:
    parent = graph.sources.parent(path)
    return parent is None or (parent.file is None and _is_top(graph, parent.path))


def _follow(
    graph: ImportGraph, steps: Iterable[Step], entry: File, helper: Helper
) -> tuple[str | None, bool]:
    """The help that is in force when a route loads an entry point, and whether it ever does."""
    given: list[Help] = []
    failed: list[Step] = []
    patience = STEPS_TO_A_SECOND_TRY
    for step in steps:
        if (patience := patience - bool(failed)) < 0:
            break
        if entry in graph.named_by(step):
            if usable := [item for item in given if step.heeds(item.step)]:
                return usable[0].how, True
            if not (step.branches or step.is_latent):
                return None, True
            failed += [step] * (not step.is_latent)  # inside `try`, it may be tried again
        if step.action is Action.REMOVE_DLL_DIRECTORY:
            given = [item for item in given if item.step.targets != step.targets]
        elif how := helper(step):
            given.append(Help(how, step))
            # A loop over a listing may meet the files in any order.
            in_time = all(step.shares_loop_with(item) for item in failed)
            if in_time and not graph.may_end(step):
                return how, True
    lasting = [
        x.how for x in given if x.step.action is not Action.SET_PATH or graph.machine.searches_path
    ]
    return (lasting[0] if lasting and not failed else None), bool(failed)

"""The package's imports and loading calls, in order, from each place where a user may start."""

import functools
import itertools
from collections import deque
from collections.abc import Iterator
from functools import cached_property

from builddoctor.analysis.python import paths
from builddoctor.analysis.python.process import Process
from builddoctor.analysis.python.relevance import Relevance
from builddoctor.analysis.python.sources import Module, Sources
from builddoctor.analysis.python.standard_library import UserMachine
from builddoctor.analysis.python.steps import Action, Step
from builddoctor.analysis.python.values import ANY, is_exact, pattern
from builddoctor.loaders.site import File
from builddoctor.model.lazy_regex import lazy
from builddoctor.platforms.file_patterns import extension_name, is_named_like_binary, stem

MOST_ROUTES = 6
CLOSING = lazy(rb"\bwith .*add_dll_directory|\.close\(\)")
LOADS = (Action.IMPORT_EXTENSION, Action.OPEN)


class Route:
    """The steps of importing one module, after its packages'. They are found as they are read."""

    def __init__(self, start: Process, modules: list[Module], parent: "Route | None") -> None:
        self._start, self._modules, self._parent = start, modules, parent

    @cached_property
    def _process(self) -> Process:
        return self._parent.finished().forked() if self._parent else self._start

    @cached_property
    def _run(self) -> Iterator[None]:
        return (pause for module in self._modules for pause in self._process.run_module(module))

    def finished(self) -> Process:
        deque(self._run, 0)
        return self._process

    def __iter__(self) -> Iterator[Step]:
        yield from self._parent or ()
        steps, index = self._process.steps, 0
        while index < len(steps) or next(self._run, True) is None or index < len(steps):
            if index < len(steps):
                yield steps[index]
                index += 1

    @cached_property
    def latent(self) -> list[Step]:
        """The steps in the module's functions, should a user call them."""
        process = self.finished().forked()
        for module in self._modules:
            process.run_functions(module)
        return process.steps


class ImportGraph:
    """A distribution's Python as it would run on one kind of machine."""

    def __init__(self, sources: Sources, machine: UserMachine) -> None:
        self.sources, self.machine = sources, machine
        self._routes: dict[Module | None, Route] = {}
        self._relevance = Relevance(sources)
        self._survey = functools.cache(
            Process(sources, machine, self._relevance, is_eager=False).survey
        )
        self._closes = functools.cache(lambda member: bool(CLOSING.search(sources.text(member))))
        self._matching = functools.cache(self._files_matching)

    def route(self, module: Module | None) -> Route:
        """Importing a module; without one, only starting the interpreter."""
        if module not in self._routes:
            start = Process(self.sources, self.machine, self._relevance, is_eager=True)
            if module is None:
                self._routes[module] = Route(start, self.sources.start_up, None)
            else:
                parent = self.route(self.sources.parent(module.path))
                self._routes[module] = Route(start, [module], parent)
        return self._routes[module]

    def around(self, file: File) -> Route:
        """Importing the package that holds a file, which every way to that file starts with."""
        return self.route(self.sources.parent(file.path))

    def further_routes(self, file: File) -> Iterator[list[Step]]:
        """Importing each module that names or opens a file, and then calling its functions."""
        naming = self._naming(file)
        opening = (x for x in self._loaders_near(file) if x not in naming and self._uses(x, file))
        for module in itertools.islice(itertools.chain(naming, opening), MOST_ROUTES):
            route = self.route(module)
            yield [*route, *route.latent]

    def uses(self, file: File) -> Iterator[tuple[Step, list[Step]]]:
        """Each step that imports or opens a file, with the other steps of the same module."""
        near = [*self._naming(file), *self._loaders_near(file), *self._choosing(file)]
        for module in dict.fromkeys(near):
            yield from ((step, self._survey(module)) for step in self._uses(module, file))

    def is_opened_by_name(self, file: File) -> bool:
        """Quicker than `uses`, as it reads only the modules that both load and name the file."""
        steps = (step for module in self._loaders_naming(file) for step in self._survey(module))
        # In a loop over a directory, the files before it may have loaded what it needs.
        return any(file in self.named_by(step) and not step.is_in_listing for step in steps)

    def _uses(self, module: Module, file: File) -> list[Step]:
        # Where a path cannot be followed, the file's name in a string says which it is.
        loaded_by = (
            self.perhaps_loaded_by if module in self.sources.quoting(file) else self.named_by
        )
        return [step for step in self._survey(module) if file in loaded_by(step)]

    def _choosing(self, file: File) -> Iterator[Module]:
        """An extension's packages that may put its name together."""
        for package in self.sources.parents(file.path) if extension_name(file.name) else ():
            if package.file and b"import_module(" in self.sources.text(package.file.member):
                yield package

    def _loaders_naming(self, file: File) -> list[Module]:
        word = stem(file.name).encode(errors="replace")
        return [module for module, text in self._loaders if word in text]

    def _loaders_near(self, file: File) -> list[Module]:
        """A name may be put together from parts, or be kept in a module beside the call."""
        homes = {module.directory for module in self.sources.quoting(file)}
        loaders = (module for module, _ in self._loaders)
        near = (
            x for x in loaders if x.directory in homes or file.path.startswith(f"{x.directory}/")
        )
        return list(dict.fromkeys([*self._loaders_naming(file), *near]))

    def steps_anywhere(self, action: Action) -> Iterator[Step]:
        """Those of the modules that have a word of loading, in no order."""
        surveys = (self._survey(module) for module, _ in self._loaders)
        return (step for steps in surveys for step in steps if step.action is action)

    @cached_property
    def _loaders(self) -> list[tuple[Module, bytes]]:
        """The modules that make a call that loads, with their text in lower case."""
        found = (pair for pair in self.sources.loaders if self._relevance.module_loads(pair[0]))
        return [(module, self.sources.text(member).lower()) for module, member in found]

    def _naming(self, file: File) -> list[Module]:
        """The modules that may import or open a file by its name, those that load first."""
        opening = filter(self._relevance.may_call_loader, self.sources.quoting(file))
        found = dict.fromkeys([*opening, *self.sources.importing(file)])
        return sorted(found, key=lambda module: not self._relevance.module_loads(module))

    def named_by(self, step: Step) -> list[File]:
        """The files that a step loads, or chooses among, by a name that says which."""
        targets = filter(paths.names_something, step.targets if step.action in LOADS else ())
        return [file for target in targets for file in self._matching(target)]

    def perhaps_loaded_by(self, step: Step) -> list[File]:
        """Those too that it may load. Of a path that is all unknown, only those named somewhere."""
        found = []
        for target in step.targets if step.action in LOADS else ():
            files = self._matching(target)
            is_vague = target.startswith(ANY) and not paths.names_something(target)
            found += [x for x in files if not is_vague or self.sources.quoting(x)]
        return found

    def _files_matching(self, target: str) -> list[File]:
        site, is_windows = self.sources.site, self.machine.is_windows
        if is_windows:  # a bare name is sought in the directories that were added
            target = target if "/" in target else f"{ANY}/{target}"
            target += ".dll" if "." not in paths.name(target) and ANY not in target[-1] else ""
        elif is_exact(target):
            return list(filter(None, [site.find(target) if "/" in target else None]))
        matches = pattern(target).fullmatch
        return [x for x in self._libraries if matches(x.path.lower() if is_windows else x.path)]

    @cached_property
    def _libraries(self) -> list[File]:
        files = self.sources.site.files
        return [x for x in files if x.member.binaries or is_named_like_binary(x.name)]

    def may_end(self, step: Step) -> bool:
        """Whether what a step does may be over, or not count, by the time of a later load."""
        if step.action is Action.ADD_DLL_DIRECTORY:
            return self._has_legacy_calls or self._closes(step.source)
        return step.action is Action.SET_PATH and not self.machine.searches_path

    @cached_property
    def _has_legacy_calls(self) -> bool:
        return any(b"winmode" in self.sources.text(member) for _, member in self.sources.loaders)

    def covers(self, step: Step, directory: str) -> bool:
        """Whether one of a step's directories may be this one."""
        directory = directory.lower() if self.machine.is_windows else directory
        return any(pattern(target).fullmatch(directory) for target in step.targets)

"""What a package imports and does not hold: its own lost modules, and other distributions'."""

import functools
from collections import deque
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

from builddoctor.analysis.python.certainty import Certainty, imports_run
from builddoctor.analysis.python.provenance import Provenance
from builddoctor.analysis.python.sources import Module, Sources
from builddoctor.analysis.python.standard_library import UserMachine
from builddoctor.artifacts.import_lines import IN_BLOCK, IN_TRY
from builddoctor.platforms.file_patterns import is_for_import
from builddoctor.platforms.providers import resembles


class ImportStatement(NamedTuple):
    """What looks like an import: `line` is its module, and perhaps one name from there."""

    importer: Module
    line: str
    # The path of a module of the package's own, or the name of another's.
    target: str
    # IN_BLOCK, IN_TRY or nothing.
    mark: str


class LostModule(NamedTuple):
    name: str
    path: str
    importer: Module
    certainty: Certainty
    # Whether importing the package meets it, or one of its public modules or subpackages.
    is_at_the_front: bool


class PackageImports:
    """Follows the lines that the scan found, and parses a module only to confirm a fault."""

    def __init__(self, sources: Sources, machine: UserMachine) -> None:
        self._sources, self._modules = sources, sources.modules
        self._run_in = functools.cache(functools.partial(imports_run, sources, machine))
        self._own: dict[Module, list[ImportStatement]] = {}
        self._foreign: dict[Module, list[ImportStatement]] = {}
        for module in self._modules.values():
            if module.file and (contents := module.file.member.contents) and contents.imports:
                self._resolve(module, contents.imports)

    def _resolve(self, module: Module, lines: tuple[str, ...]) -> None:
        own, foreign = self._own.setdefault(module, []), self._foreign.setdefault(module, [])
        root = self._sources.root_of(module.path)
        for line in lines:
            mark = line[0] if line.startswith((IN_BLOCK, IN_TRY)) else ""
            source, *names = line.removeprefix(mark).split(" ")
            dotted = source.lstrip(".")
            if level := len(source) - len(dotted):
                home = module.directory.rsplit("/", level - 1)[0]
            elif f"{root}/{dotted.partition('.')[0]}" in self._modules:
                home = root
            else:
                if mark != IN_TRY:
                    foreign.append(ImportStatement(module, source, source.partition(".")[0], mark))
                continue
            path = f"{home}/{dotted.replace('.', '/')}".rstrip("/").removesuffix("/__init__")
            own.append(ImportStatement(module, source, path, mark))
            if (found := self._modules.get(path)) and found.is_package:
                own += (
                    ImportStatement(module, f"{source} {x}", f"{path}/{x}", mark) for x in names
                )

    @cached_property
    def _packages(self) -> list[Module]:
        """Those that users start with: the ones named like the project, if any is."""
        sources = self._sources
        tops = [
            module
            for module in self._own
            if sources.root_of(module.path) == sources.site.packages
            if not any(package.file for package in sources.parents(module.path))
            if self._is_public(module)
        ]
        project = sources.artifact.project
        exact = self._modules.get(f"{sources.site.packages}/{project.replace('-', '_')}")
        if exact and exact.file:
            return [exact]
        named = [x for x in tops if resembles(x.path, project)]
        return named or (tops if len(tops) == 1 else [])

    def _is_public(self, module: Module) -> bool:
        name = self._sources.name_of(module)
        is_on_path = self._sources.root_of(module.path) == self._sources.site.packages
        return is_on_path and is_for_import(name) and "._" not in f".{name}"

    @cached_property
    def _reached(self) -> dict[Module, ImportStatement | None]:
        """What importing the packages seems to import, each with the first line to it."""
        reached: dict[Module, ImportStatement | None] = dict.fromkeys(self._packages)
        pending = deque(reached)
        while pending:
            for item in self._own.get(pending.popleft(), ()):
                target = None if item.mark else self._modules.get(item.target)
                if target and target not in reached:
                    chain = [
                        x for x in (target, *self._sources.parents(target.path)) if x not in reached
                    ]
                    reached |= dict.fromkeys(chain, item)
                    pending += chain
        return reached

    def _imported_by(self, module: Module) -> Iterator[Module]:
        return filter(None, (self._modules.get(x.target) for x in self._own.get(module, ())))

    def _certainty(self, item: ImportStatement) -> Certainty | None:
        return self._run_in(item.importer).get(item.line)

    def _is_always_imported(self, module: Module) -> bool:
        if module not in self._reached:
            return False
        while item := self._reached[module]:
            if self._certainty(item) is not Certainty.ALWAYS:
                return False
            module = item.importer
        return True

    @property
    def foreign_names(self) -> set[str]:
        site = self._sources.site
        paths = (file.path for file in site.files_of(self._sources.artifact))
        # A directory of its own libraries or data is a namespace package.
        own = {path.removeprefix(f"{site.packages}/").partition("/")[0] for path in paths}
        names = {item.target for items in self._foreign.values() for item in items} - own
        # A copy in a directory that is no package can only be meant for sys.path.
        copies = (x for x in self._modules.values() if x.path.rpartition("/")[2] in names)
        return names - {x.path.rpartition("/")[2] for x in copies if not self._is_in_package(x)}

    def _is_in_package(self, module: Module) -> bool:
        parent = self._sources.parent(module.path)
        return bool(parent and parent.file)

    def always_importing(self, name: str) -> Module | None:
        """A module that imports another distribution's `name` whenever the package is imported."""
        items = (x for module in self._reached for x in self._foreign.get(module, ()))
        sure = (x for x in items if x.target == name and self._certainty(x) is Certainty.ALWAYS)
        return next((x.importer for x in sure if self._is_always_imported(x.importer)), None)

    def lost(self, matters_if_tried: Callable[[str], object]) -> Iterator[LostModule]:
        """The modules that public or always imported ones ask for in vain."""
        provenance = Provenance(self._sources, self._reached, self._imported_by)
        for module, items in self._own.items():
            absent = [item for item in items if item.target not in self._modules]
            absent = [x for x in absent if x.mark != IN_TRY or matters_if_tried(x.target)]
            if not absent or not (module in self._reached or self._is_public(module)):
                continue
            for item in absent:
                is_attribute = " " in item.line
                path = provenance.lost_part(item.target, module, may_be_attribute=is_attribute)
                if not (path and (certainty := self._certainty(item))):
                    continue
                is_always = self._is_always_imported(module)
                if (is_always or self._is_public(module)) and not provenance.may_be_made(path):
                    name = self._sources.name_of(Module(path, None, False))
                    is_at_the_front = is_always or self._is_near_the_top(module, path)
                    yield LostModule(name, path, module, certainty, is_at_the_front)

    def _is_near_the_top(self, module: Module, lost: str) -> bool:
        """Whether it is directly in a package, and no wrapper of an extension left unbuilt."""
        is_optional = self._sources.site.find(f"{lost}.pyx") and self._sources.artifact.native
        return not is_optional and self._sources.parent(module.path) in self._packages

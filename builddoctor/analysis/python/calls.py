"""Calls of what the package does not define. Those that load something become steps."""

import abc
from collections.abc import Callable
from typing import Any

from builddoctor.analysis.python import paths, standard_library
from builddoctor.analysis.python.expressions import ENVIRONMENT, Expressions
from builddoctor.analysis.python.sources import Module, Sources
from builddoctor.analysis.python.standard_library import PATH_MODULES, UserMachine
from builddoctor.analysis.python.steps import Action, DllSearch
from builddoctor.analysis.python.values import (
    ANY,
    EITHER,
    MOST_ITEMS,
    OUTSIDE,
    UNKNOWN,
    DllDirectory,
    FileFinder,
    Foreign,
    Function,
    Imported,
    Items,
    Method,
    Namespace,
    Values,
    any_element,
    combinations,
    elements,
    is_exact,
    text,
    texts,
    union,
)

# By last name, since ctypes, cffi, torch and others are reached in many ways.
OPENING = ("CDLL", "WinDLL", "PyDLL", "OleDLL", "LoadLibrary", "load_library", "load_op_library")
OPENING_BY_SYSTEM = ("dlopen", "LoadLibraryW", "LoadLibraryA", "LoadLibraryExW", "LoadLibraryEx")
IMPORTING_BY_PATH = ("spec_from_file_location", "ExtensionFileLoader", "load_dynamic")
ADDING = ("add_dll_directory", "AddDllDirectory", "SetDllDirectoryW", "SetDllDirectoryA")
LOADING_CALLS = (*OPENING, *OPENING_BY_SYSTEM, *IMPORTING_BY_PATH, *ADDING)
SEARCH_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "DYLD_FALLBACK_LIBRARY_PATH")
REORDERING = ("list", "tuple", "set", "frozenset", "sorted", "reversed", "iter", "filter")
PACKAGE_DIRECTORY = ("files", "resource_filename")
Named = dict[str, Values]


class LibraryCalls(Expressions):
    """The part of an evaluator that knows the standard library, and the calls that load."""

    def __init__(self, sources: Sources, machine: UserMachine) -> None:
        self.sources, self.machine, self.variables = sources, machine, {}
        self.constants = standard_library.constants(machine, sources.site)
        self._of_paths = standard_library.path_functions(paths.Tree(sources.site))

    @abc.abstractmethod
    def record(
        self, action: Action, targets: Values, search: DllSearch = DllSearch.ADDED
    ) -> None: ...

    @abc.abstractmethod
    def apply(
        self, function: Any, given: list[Values], named: Named, scope: Namespace
    ) -> Values: ...

    @abc.abstractmethod
    def import_by_name(self, name: str, importer: Module) -> Values: ...

    def call_library(
        self, function: Foreign | Method, given: list[Values], named: Named, scope: Namespace
    ) -> Values:
        home, _, name = function.name.rpartition(".")
        if name in LOADING_CALLS:
            return self._loading(function.name, [*given, *named.values()], named)
        if isinstance(function, Method):
            if isinstance(function.owner, FileFinder) and name == "find_spec" and given:
                return _spec_from(function.owner, given[0], scope)
            return self._method(function.owner, name, given, named)
        if (key := f"{function.name}()") in self.constants:
            return self.constants[key]
        if home in PATH_MODULES and name in self._of_paths and given:
            return _each_way(self._of_paths[name], given)
        if not home:
            return self._built_in(name, given or [UNKNOWN], scope)
        if (home == ENVIRONMENT.name and name == "get") or function.name == "os.getenv":
            return union([*(self.item(ENVIRONMENT, x) for y in given[:1] for x in y), *given[1:]])
        return self._by_module(function.name, given or [UNKNOWN], named, scope)

    def _loading(self, dotted: str, given: list[Values], named: Named) -> Values:
        name = dotted.rpartition(".")[2]
        targets = (given[name in IMPORTING_BY_PATH :] or [UNKNOWN])[0]
        if name in ADDING:
            self.record(Action.ADD_DLL_DIRECTORY, targets)
            return (DllDirectory(texts(targets)),)
        if dotted.endswith("ctypeslib.load_library") and given[1:]:
            ways = combinations([given[1], targets])
            targets = tuple(f"{text(home)}{ANY}/{text(stem)}{ANY}" for home, stem in ways)
        if name == "dlopen":  # cffi's takes the flags first, or last
            targets = tuple(x for values in given for x in values if isinstance(x, str))
            targets = tuple(x for x in targets if x != ANY) or targets
        search = (
            DllSearch.EITHER if name in OPENING_BY_SYSTEM or "winmode" in named else DllSearch.ADDED
        )
        self.record(
            Action.OPEN, targets, DllSearch.PATH if named.get("winmode") == (0,) else search
        )
        return UNKNOWN

    def _by_module(
        self, dotted: str, given: list[Values], named: Named, scope: Namespace
    ) -> Values:
        name, first, site = dotted.rpartition(".")[2], given[0], self.sources.site
        if name == "import_module":
            package = texts(union([*given[1:], *named.values()]))[:1] or (ANY,)
            names = (_absolute(item, package[0]) for item in texts(first))
            return union(self.import_by_name(item, scope.module) for item in names) or UNKNOWN
        if name in PACKAGE_DIRECTORY:
            homes = tuple(self._directory_of(item, scope) for item in first)
            return _each_way(self._of_paths["join"], [homes, *given[1:]])
        if name == "find_spec" and dotted.startswith("importlib"):
            homes = tuple(self._directory_of(item, scope) for item in first)
            spec = Namespace(scope.module, "instance")
            spec.variables["submodule_search_locations"] = (Items([homes]),)
            spec.variables["origin"] = tuple(f"{home}/{ANY}" for home in homes)
            return (spec, None)
        if name == "FileFinder":
            return (FileFinder(texts(first)),)
        if name == "find_library":
            on_path = (f"{x}{suffix}" for x in texts(first) for suffix in ("", ".dll"))
            return (*on_path, OUTSIDE) if self.machine.is_windows else (OUTSIDE,)
        if name in ("get_path", "get_python_lib") and "sysconfig" in dotted:
            return (site.packages,) if set(first) <= {"purelib", "platlib"} else UNKNOWN
        if name == "partial":
            functions = (x for x in first if isinstance(x, Function))
            return tuple(x._replace(bound=(*x.bound, *given[1:])) for x in functions) or UNKNOWN
        if name in ("as_file", "cast", "c_wchar_p", "c_char_p"):
            return given[-1]
        return standard_library.unknown_result(given)

    def _directory_of(self, package: Any, scope: Namespace) -> str:
        if isinstance(package, Imported):
            return package.module.directory
        path = f"{self.sources.root_of(scope.module.path)}/{text(package).replace('.', '/')}"
        module = self.sources.modules.get(path)
        return module.directory if module else path

    def _built_in(self, name: str, given: list[Values], scope: Namespace) -> Values:
        first, last = given[0], given[-1]
        if name in ("str", "bytes"):
            return tuple(map(text, first))
        if name in REORDERING:
            items = elements(last if name == "filter" else first)
            return (Items(list(items.items), items.is_exact and name in ("list", "tuple")),)
        if name in ("next", "min", "max"):
            return union([any_element(first), *given[1:]])
        if name == "map":
            results = (
                union(self.apply(function, [item], {}, scope) for function in first)
                for item in list(elements(last).items)
            )
            return (Items(list(results), is_exact=False),)
        if name == "getattr":
            ways = combinations([first, *given[1:2]] if given[1:] else [first, UNKNOWN])
            found = (self.attribute(x, text(key)) if is_exact(key) else UNKNOWN for x, key in ways)
            return union([*found, *given[2:]])
        if name == "hasattr" and (first, last) == ((Foreign("os"),), ("add_dll_directory",)):
            return (self.machine.is_windows and not self.machine.searches_path,)
        if name == "__import__":
            union(self.import_by_name(item, scope.module) for item in texts(first))
        return EITHER if name in ("hasattr", "isinstance") else UNKNOWN

    def _method(self, owner: Any, name: str, given: list[Values], named: Named) -> Values:
        if isinstance(owner, Items):
            return _list_method(owner, name, given)
        if isinstance(owner, Namespace):
            return self._dictionary_method(owner, name, given)
        if isinstance(owner, DllDirectory) and name == "close":
            self.record(Action.REMOVE_DLL_DIRECTORY, owner.paths)
        if not isinstance(owner, str):
            return UNKNOWN
        if name == "format":
            return standard_library.formatted(owner, given, named)
        results = [standard_library.string_method(owner, name, x) for x in combinations(given)]
        if None not in results:
            return union(filter(None, results))
        if name in self._of_paths:
            return _each_way(self._of_paths[name], [(owner,), *given])
        return standard_library.unknown_result(given)

    def _dictionary_method(self, owner: Namespace, name: str, given: list[Values]) -> Values:
        entries = owner.variables
        if name in ("get", "pop", "setdefault") and given:
            found = union(self.item(owner, key) for key in given[0])
            is_there = all(is_exact(key) and text(key) in entries for key in given[0])
            return found if is_there else union([found, *(given[1:] or [(None,)])])
        views: dict[str, list[Values]] = {
            "keys": [(key,) for key in entries],
            "values": list(entries.values()),
            "items": [(Items([(key,), values]),) for key, values in entries.items()],
        }
        if name == "update":
            entries[ANY] = UNKNOWN
        return (Items(views[name] or [UNKNOWN], is_exact=False),) if name in views else UNKNOWN

    def set_variable(self, owner: Any, name: str, values: Values) -> None:
        """An assignment to the environment, or to a copy of it for another program."""
        if owner == ENVIRONMENT:
            self.variables[name] = union([values, (OUTSIDE,)])
        if name in SEARCH_VARIABLES:
            separator = ";" if self.machine.is_windows else ":"
            self.record(
                Action.SET_PATH, tuple(x for y in texts(values) for x in y.split(separator))
            )


def _spec_from(finder: FileFinder, names: Values, scope: Namespace) -> Values:
    spec, ways = Namespace(scope.module, "instance"), combinations([finder.paths, names])
    spec.variables["origin"] = tuple(f"{text(home)}/{text(name)}.{ANY}" for home, name in ways)
    return (spec,)


def _each_way(function: Callable[..., Values], given: list[Values]) -> Values:
    return union(function(*map(text, way)) for way in combinations(given))


def _absolute(name: str, package: str) -> str:
    dots = len(name) - len(name.lstrip("."))
    return f"{package.rsplit('.', dots - 1)[0]}.{name[dots:]}".rstrip(".") if dots else name


def _list_method(owner: Items, name: str, given: list[Values]) -> Values:
    if name == "copy":
        return (Items(list(owner.items), owner.is_exact),)
    owner.is_exact = False
    if given and name in ("append", "add", "insert", "extend", "update"):
        added = elements(given[0]).items if name in ("extend", "update") else given[-1:]
        owner.items = [*owner.items, *added][:MOST_ITEMS]
    return any_element((owner,)) if name == "pop" else UNKNOWN

"""One imagined interpreter: it imports the package's modules, and calls its functions."""

import ast
import contextlib
from collections import Counter, deque
from collections.abc import Generator, Iterator
from typing import Any, Self

from builddoctor.analysis.python import paths, standard_library
from builddoctor.analysis.python.calls import ADDING, LOADING_CALLS, Named
from builddoctor.analysis.python.relevance import Relevance
from builddoctor.analysis.python.sources import Module, Sources
from builddoctor.analysis.python.standard_library import UserMachine
from builddoctor.analysis.python.statements import Run, Statements
from builddoctor.analysis.python.steps import Action, DllSearch, Step
from builddoctor.analysis.python.values import (
    ANY,
    UNKNOWN,
    Foreign,
    Function,
    Imported,
    Items,
    Method,
    Namespace,
    Postponed,
    Values,
    is_exact,
    pattern,
    texts,
    union,
)
from builddoctor.model import limits

# A function, and the instance to call it on if it is a method.
Callee = tuple[Namespace | None, Function]
MOST_CALL_DEPTH, MOST_CALLS_EACH = 10, 300
# Of the modules that a survey runs only for a value in them.
LARGEST_FOR_A_VALUE, MOST_FOR_VALUES = 32 << 10, 12


class Process(Statements):
    """Records steps as it goes. Unless it `is_eager`, a module runs only for a value in it."""

    def __init__(
        self, sources: Sources, machine: UserMachine, relevance: Relevance, *, is_eager: bool
    ) -> None:
        super().__init__(sources, machine)
        self.is_eager, self.is_latent, self.fuel = is_eager, False, limits.EXPRESSIONS_EACH_IMPORT
        self.steps: list[Step] = []
        self.returned, self._exits, self._relevance = [], {}, relevance
        # Whether the code that is running may load something, so that its values matter.
        self._needs_values = self._is_statement = False
        self._reads = MOST_FOR_VALUES
        self._modules: dict[Module, Namespace] = {}
        self._running: list[Module] = []
        self._stack: list[ast.AST] = []
        self._calls: Counter[ast.AST] = Counter()

    def forked(self) -> Self:
        """Another that has imported the same so far, and has no steps yet."""
        other = type(self)(self.sources, self.machine, self._relevance, is_eager=self.is_eager)
        other._modules, other.variables = dict(self._modules), dict(self.variables)
        return other

    def survey(self, module: Module) -> list[Step]:
        """A module's steps, its functions' included, without those of what it imports."""
        self.steps, self.is_latent, self.fuel = [], False, limits.EXPRESSIONS_EACH_IMPORT
        self._modules.pop(module, None)
        self._calls.clear()
        self._reads = MOST_FOR_VALUES
        deque(self.run_module(module), 0)
        self.run_functions(module)
        return self.steps

    def record(self, action: Action, targets: Values, search: DllSearch = DllSearch.ADDED) -> None:
        file, names = self._running[-1].file, texts(targets)
        if action is not Action.IMPORT_OTHER:
            names = tuple(paths.as_installed(x, on_windows=self.machine.is_windows) for x in names)
        search = DllSearch.EITHER if self.machine.searches_path else search
        if file and names:
            self.steps.append(
                Step(action, names, file.member, self.branches, self.is_latent, search)
            )

    def run_module(self, module: Module) -> Run:
        if module.file and module.is_extension and self._running:
            self.record(Action.IMPORT_EXTENSION, (module.file.path,))
        if module in self._modules:
            return True
        scope = self._modules[module] = Namespace(module, "module", self._own_names(module))
        if module.file is None or module.is_extension:
            return True
        branches, tree = self.branches, self.sources.tree(module.file.member)
        depth = len(self._running)
        self._running.append(module)
        needed, self._needs_values = self._needs_values, self._relevance.module_loads(module)
        try:
            yield from self.block(tree.body if tree else (), scope)
        except RecursionError:
            tree = None
        if tree is None or self.fuel <= 0:
            self._give_up(module)
        del self._running[depth:]
        self.branches, self._needs_values = branches, needed
        return True

    def _give_up(self, module: Module) -> None:
        """What cannot be followed may do anything that its text has words for."""
        text = self.sources.text(module.file.member) if module.file else b""
        for action, names in ((Action.ADD_DLL_DIRECTORY, ADDING), (Action.OPEN, LOADING_CALLS)):
            if any(name.encode() in text for name in names):
                self.record(action, UNKNOWN)

    def run_functions(self, module: Module) -> None:
        """Call those of a module's functions that bear on loading, as a user might."""
        self.is_latent, relevance = True, self._relevance
        for owner, function in list(_functions_in(self._modules[module])):
            if relevance.loads(function) or relevance.names_a_binary(function):
                with contextlib.suppress(RecursionError):
                    self._stack.clear()
                    (bound,) = self._bound((function,), owner, on_access=False)
                    self._enter(bound, [], {}, relevance.loads(function), is_guessed=True)

    def _own_names(self, module: Module) -> dict[str, Values]:
        name = self.sources.name_of(module)
        return {
            "__name__": (name,),
            "__package__": (name if module.is_package else name.rpartition(".")[0],),
            "__file__": (module.file.path,) if module.file else UNKNOWN,
            "__path__": (Items([(module.directory,)]),),
        }

    def run_import(self, node: ast.Import | ast.ImportFrom, scope: Namespace) -> Run:
        if isinstance(node, ast.Import):
            for alias in node.names:
                chain = yield from self._import(alias.name, 0, scope.module)
                name = alias.asname or alias.name.partition(".")[0]
                scope.variables[name] = (chain[-1 if alias.asname else 0],)
            return True
        *_, source = yield from self._import(node.module or "", node.level, scope.module)
        for alias in node.names:
            if alias.name == "*":
                scope.parents.append(source)
            elif isinstance(source, Imported):
                inner = self.sources.modules.get(f"{source.module.path}/{alias.name}")
                yield from self._reach(inner) if inner else ()
                found = Imported(inner) if inner else Imported(source.module, alias.name)
                scope.variables[alias.asname or alias.name] = (found,)
            else:
                scope.variables[alias.asname or alias.name] = self.attribute(source, alias.name)
        return True

    def _import(
        self, dotted: str, level: int, importer: Module
    ) -> Generator[None, None, list[Any]]:
        """Import each package on the way. Gives them all, the outermost first."""
        parts, modules = dotted.split(".") if dotted else [], self.sources.modules
        if level:
            home = importer.directory.rsplit("/", level - 1)[0]
            first = modules.get(home) or Module(home, None, True)
        elif own := self.sources.top_level(parts[0], importer):
            first, parts = own, parts[1:]
        else:
            self.record(Action.IMPORT_OTHER, (dotted,))
            return [Foreign(parts[0]), Foreign(dotted)]
        chain, path = list[Any](), first.path
        for module in (first, *(modules.get(path := f"{path}/{part}") for part in parts)):
            if module is None:
                # A namespace package has parts in other distributions.
                self.record(Action.IMPORT_OTHER, (dotted,) * (not level and not first.file))
                return [*chain, Foreign(ANY)]
            yield from self._reach(module)
            chain.append(Imported(module))
        return chain

    def _reach(self, module: Module) -> Run:
        if self.is_eager or module.is_extension:
            yield from self.run_module(module)
        return True

    def import_by_name(self, name: str, importer: Module) -> Values:
        if not is_exact(name):
            path = f"{self.sources.root_of(importer.path)}/{name.replace('.', '/')}"
            known = pattern(path).fullmatch if paths.names_something(path) else None
            found = [x for key, x in self.sources.modules.items() if known and known(key)]
            self.record(Action.IMPORT_EXTENSION, tuple(x.file.path for x in found if x.file))
            return UNKNOWN
        run = self._import(name or ANY, 0, importer)
        while True:
            try:
                next(run)
            except StopIteration as end:
                return (end.value[-1],)

    def look_up(self, name: str, scope: Namespace) -> Values:
        return self._find(name, scope, set()) or (Foreign(name),)

    def _find(self, name: str, place: Any, seen: set[Namespace]) -> Values | None:
        if isinstance(place, Imported):
            if place.module not in self._modules:
                size = place.module.file.member.storage.size if place.module.file else 0
                # Paths are kept in small modules, and parsing is slow.
                if (
                    size > LARGEST_FOR_A_VALUE
                    or len(self._running) > MOST_CALL_DEPTH
                    or self._reads <= 0
                ):
                    return self._own_names(place.module).get(name)
                self._reads -= 1
                steps = len(self.steps)
                deque(self.run_module(place.module), 0)
                del self.steps[len(self.steps) if self.is_eager else steps :]
            place = self._modules[place.module]
        if isinstance(place, Foreign):  # `from ctypes import *`
            return self.constants.get(f"{place.name}.{name}")
        if not isinstance(place, Namespace) or place in seen:
            return None
        seen.add(place)
        if (values := place.variables.get(name)) is not None:
            return union(self._resolved(value, seen) for value in values)
        return next(filter(None, (self._find(name, x, seen) for x in place.parents)), None)

    def _resolved(self, value: Any, seen: set[Namespace]) -> Values:
        if isinstance(value, Imported) and value.name:
            return self._find(value.name, Imported(value.module), set(seen)) or UNKNOWN
        if isinstance(value, Postponed) and self._needs_values:
            if value.result is None:
                value.result = UNKNOWN  # should it depend on itself
                value.result = self._enter(value.function, value.given, value.named, True)
            return value.result
        return (value,)

    def attribute(self, owner: Any, name: str) -> Values:
        if isinstance(owner, Foreign):
            dotted = f"{owner.name}.{name}"
            if name in ("__file__", "__path__"):
                home = f"{self.sources.site.packages}/{owner.name.replace('.', '/')}"
                return (f"{home}/__init__.py",) if name == "__file__" else (Items([(home,)]),)
            return self.constants.get(dotted) or (Foreign(dotted[-200:]),)
        if isinstance(owner, Imported):
            inner = self.sources.modules.get(f"{owner.module.path}/{name}")
            return (Imported(inner),) if inner else self._find(name, owner, set()) or UNKNOWN
        if isinstance(owner, Namespace) and owner.kind != "dict":
            return self._bound(self._find(name, owner, set()) or UNKNOWN, owner, on_access=True)
        known = standard_library.path_attribute(owner, name) if isinstance(owner, str) else None
        return known or (Method(owner, name),)

    def _bound(self, values: Values, owner: Namespace | None, *, on_access: bool) -> Values:
        """Functions as methods of an instance or a class. A property is called `on_access`."""
        found = []
        for value in values:
            if not (owner and isinstance(value, Function)):
                found.append((value,))
                continue
            marks = " ".join(map(ast.unparse, getattr(value.node, "decorator_list", ())))
            if "staticmethod" not in marks and (owner.kind == "instance" or "classmethod" in marks):
                value = value._replace(bound=((owner,),))
            found.append(
                self._call(value, [], {}) if on_access and "property" in marks else (value,)
            )
        return union(found)

    def call(self, node: ast.Call, scope: Namespace) -> Values:
        functions, given = self.evaluate(node.func, scope), self.items(node.args, scope).items
        named = {item.arg or ANY: self.evaluate(item.value, scope) for item in node.keywords}
        self._is_statement = node is self.statement
        return union(self.apply(function, given, named, scope) for function in functions)

    def apply(self, function: Any, given: list[Values], named: Named, scope: Namespace) -> Values:
        if isinstance(function, Function):
            return self._call(function, given, named)
        if isinstance(function, Namespace) and function.kind == "class":
            instance = Namespace(function.module, "instance", parents=[function])
            for method in self.attribute(instance, "__init__"):
                self.apply(method, given, named, scope)
            return (instance,)
        if isinstance(function, Foreign) and function.name.endswith("uname"):
            return (Foreign(f"{function.name}()"),)
        if isinstance(function, Foreign | Method):
            return self.call_library(function, given, named, scope)
        return standard_library.unknown_result(given)

    def _call(self, function: Function, given: list[Values], named: Named) -> Values:
        needs_values = self._needs_values or self._relevance.loads(function)
        # At a module's top, a call that gives nothing is there for what it does.
        if (
            needs_values
            or self._relevance.imports(function)
            or (self._is_statement and not self._stack)
        ):
            return self._enter(function, given, named, needs_values)
        return (Postponed(function, given, named),)

    def _enter(
        self,
        function: Function,
        given: list[Values],
        named: Named,
        needs_values: bool,
        *,
        is_guessed: bool = False,
    ) -> Values:
        node, module = function.node, function.scope.module
        self._calls[node] += 1
        is_deep = len(self._stack) >= MOST_CALL_DEPTH or node in self._stack
        if is_deep or self._calls[node] > MOST_CALLS_EACH or self.fuel <= 0:
            return standard_library.unknown_result(given)
        scope = Namespace(module, "call", parents=[function.scope])
        needed, self._needs_values = self._needs_values, needs_values
        scope.variables = self._arguments(function, [*function.bound, *given], named, is_guessed)
        outer, self.returned, self._exits = (self.returned, self._exits, self.branches), [], {}
        # An outermost call has an allowance of its own, so that it cannot starve the rest.
        spare = 0 if self._stack else max(0, self.fuel - limits.EXPRESSIONS_EACH_CALL)
        self.fuel -= spare
        self._stack.append(node)
        self._running.append(module)
        first = len(self.steps)
        body: list[ast.stmt] = node.body if isinstance(node.body, list) else [ast.Return(node.body)]
        deque(self._to_its_end(body, scope), 0)
        result = union(self.returned) or UNKNOWN
        if spare and self.fuel <= 0:
            self._give_up(module)
        self.fuel += spare
        self._stack.pop()
        self._running.pop()
        self.returned, self._exits, self.branches = outer
        self._needs_values = needed
        if "yield" not in scope.variables:
            return result
        # A context manager closes its directories only after its caller's block.
        kept = [x for x in self.steps[first:] if x.action is not Action.REMOVE_DLL_DIRECTORY]
        self.steps[first:] = kept
        return (Items([(value,) for value in scope.variables["yield"]], is_exact=False),)

    def _to_its_end(self, body: list[ast.stmt], scope: Namespace) -> Run:
        if (yield from self.block(body, scope)):
            self.returned.append((None,))
        return True

    def _arguments(
        self, function: Function, given: list[Values], named: Named, is_guessed: bool
    ) -> dict[str, Values]:
        signature = function.node.args
        names = [item.arg for item in (*signature.posonlyargs, *signature.args)]
        keywords = [item.arg for item in signature.kwonlyargs]
        defaults = dict(zip(reversed(names), reversed(signature.defaults), strict=False))
        defaults |= {k: v for k, v in zip(keywords, signature.kw_defaults, strict=True) if v}
        found = dict(zip(names, given, strict=False)) | named
        for name in (name for name in (*names, *keywords) if name not in found):
            default = self.evaluate(defaults[name], function.scope) if name in defaults else UNKNOWN
            found[name] = union([default, UNKNOWN]) if is_guessed or ANY in named else default
        if signature.vararg:
            found[signature.vararg.arg] = (Items(given[len(names) :], not is_guessed),)
        if signature.kwarg:
            found[signature.kwarg.arg] = UNKNOWN
        return found


def _functions_in(scope: Namespace) -> Iterator[Callee]:
    """A module's own functions, and its classes' methods, each with an instance to call it on."""
    for value in (value for values in scope.variables.values() for value in values):
        if isinstance(value, Function) and value.scope.module is scope.module:
            yield None, value
        elif isinstance(value, Namespace) and (value.kind, value.module) == ("class", scope.module):
            instance = Namespace(scope.module, "instance", parents=[value])
            methods = (x for values in value.variables.values() for x in values)
            yield from ((instance, x) for x in methods if isinstance(x, Function))

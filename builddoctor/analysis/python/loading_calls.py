"""Read, without running it, which libraries and directories a Python file hands to the loader.

Paths are computed, so this gathers the strings that can flow into each call, in any order.
"""

import ast
import enum
import math
import warnings
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field


class Effect(enum.Enum):
    LOAD = "loads a library"
    DLL_DIRECTORY = "adds a DLL directory"
    ENVIRONMENT = "sets a search path in the environment"


CALLS = dict.fromkeys(
    ("add_dll_directory", "AddDllDirectory", "SetDllDirectoryW", "SetDllDirectoryA"),
    Effect.DLL_DIRECTORY,
) | dict.fromkeys(
    (
        *("CDLL", "WinDLL", "PyDLL", "OleDLL", "dlopen", "load_library"),
        *("LoadLibrary", "LoadLibraryW", "LoadLibraryEx", "LoadLibraryExW"),
    ),
    Effect.LOAD,
)
SEARCH_VARIABLES = {"PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "DYLD_FALLBACK_LIBRARY_PATH"}
LISTINGS = {"glob", "iglob", "rglob", "listdir", "iterdir", "scandir", "walk"}
ASSIGNING = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.NamedExpr, ast.For, ast.comprehension)
RETURNING = (ast.Return, ast.Yield, ast.YieldFrom)
MOVING = {*ASSIGNING, *RETURNING, ast.withitem, ast.ImportFrom, ast.Call, ast.FunctionDef}
LEAVES = {ast.Name, ast.Constant, ast.Load, ast.Store, ast.arg, ast.alias, int, str, type(None)}
GROWING = {"append", "extend", "insert", "add", "update"}

# The function that holds a call, or none, and its line.
CallSite = tuple[str, int]


@dataclass
class LoadingCall:
    """A call that affects loading, with the strings and names that can flow into it."""

    effect: Effect
    strings: set[str] = field(default_factory=set)
    names: set[str] = field(default_factory=set)
    # Part of its argument comes from another file; from a directory listing.
    opaque: bool = False
    lists: bool = False
    # The words of the imports that its file has certainly run by then.
    after: set[str] = field(default_factory=set)


def parse(source: bytes) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def may_have(effect: Effect, source: bytes) -> bool:
    if effect is Effect.ENVIRONMENT:
        return b'PATH"]' in source or b"PATH']" in source
    return any(name.encode() in source for name in CALLS if CALLS[name] is effect)


def loading_calls(source: bytes) -> list[LoadingCall]:
    tree = parse(source)
    if tree is None:  # written for another Python than ours
        return [
            LoadingCall(effect, opaque=True)
            for name, effect in CALLS.items()
            if name.encode() in source
        ]
    flow = _Flow(tree)
    return [flow.follow(*sink) for sink in flow.sinks]


def _name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return node.id
    return node.attr if isinstance(node, ast.Attribute) else None


class _Flow:
    """Every expression that each name in a file is ever given."""

    def __init__(self, tree: ast.Module) -> None:
        self.values: defaultdict[str, list[ast.AST]] = defaultdict(list)
        self.from_elsewhere: set[str] = set()
        self.sinks: list[tuple[Effect, ast.AST, CallSite]] = []
        self._imports = [n for n in tree.body if isinstance(n, ast.Import | ast.ImportFrom)]
        self._callers: defaultdict[str, list[CallSite]] = defaultdict(list)
        self._site: CallSite = ("", 0)
        self._arguments: defaultdict[str, list[ast.AST]] = defaultdict(list)
        self._aliases: dict[str, str] = {}
        functions = []
        for node, function in _walk(tree):
            if isinstance(node, ast.FunctionDef):
                functions.append(node)
            elif isinstance(node, RETURNING):
                self.values[function] += filter(None, [node.value])
            else:
                self._site = function, getattr(node, "lineno", 0)
                self._note(node)
        for node in functions:
            self._note_parameters(node)

    def _note(self, node: ast.AST) -> None:
        if isinstance(node, ast.Assign):
            for target in node.targets:
                self._assign(target, node.value)
        elif isinstance(node, ast.AugAssign | ast.AnnAssign | ast.NamedExpr) and node.value:
            self._assign(node.target, node.value)
        elif isinstance(node, ast.For | ast.comprehension):
            self._assign(node.target, node.iter)
        elif isinstance(node, ast.withitem) and node.optional_vars:
            self._assign(node.optional_vars, node.context_expr)
        elif isinstance(node, ast.ImportFrom):
            names = {alias.asname or alias.name: alias.name for alias in node.names}
            self._aliases |= names
            self.from_elsewhere.update(names if node.level else ())
        elif isinstance(node, ast.Call) and (called := _name(node.func)):
            arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
            self._arguments[called] += arguments
            self._callers[called].append(self._site)
            if effect := CALLS.get(self._aliases.get(called, called)):
                self.sinks.append((effect, ast.Tuple(arguments), self._site))
            elif called in GROWING and isinstance(node.func, ast.Attribute):
                self._assign(node.func.value, ast.Tuple(arguments))

    def _assign(self, target: ast.AST, value: ast.AST) -> None:
        if isinstance(target, ast.Subscript):
            if isinstance(target.slice, ast.Constant) and target.slice.value in SEARCH_VARIABLES:
                self.sinks.append((Effect.ENVIRONMENT, value, self._site))
                return
            target = target.value
        for part in target.elts if isinstance(target, ast.Tuple | ast.List) else [target]:
            if name := _name(part):
                self.values[name].append(value)

    def _note_parameters(self, function: ast.FunctionDef) -> None:
        signature = function.args
        defaults = [*signature.defaults, *filter(None, signature.kw_defaults)]
        for parameter in (
            *signature.posonlyargs,
            *signature.args,
            *signature.kwonlyargs,
            *filter(None, [signature.vararg]),
        ):
            self.values[parameter.arg] += [*self._arguments[function.name], *defaults]
            if not self._arguments[function.name] and parameter.arg not in ("self", "cls"):
                self.from_elsewhere.add(parameter.arg)

    def _earliest_line(self, site: CallSite) -> float:
        """Where the file's top level is when a call first runs; 0 if that is not known."""
        function, line = site
        if not function or function.startswith("__"):
            return 0 if function else line
        return min(
            (0 if caller else at for caller, at in self._callers[function]), default=math.inf
        )

    def follow(self, effect: Effect, argument: ast.AST, site: CallSite) -> LoadingCall:
        call, pending, line = LoadingCall(effect), [argument], self._earliest_line(site)
        for statement in (item for item in self._imports if item.lineno < line):
            call.after.update(ast.unparse(statement).replace(".", " ").replace(",", " ").split())
        while pending:
            for node in ast.walk(pending.pop()):
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    call.strings.add(node.value.lower())
                elif (name := _name(node)) and name not in call.names:
                    call.names.add(name)
                    pending += self.values.get(name, ())
        call.opaque = not self.from_elsewhere.isdisjoint(call.names)
        call.lists = not LISTINGS.isdisjoint(call.names)
        return call


def _walk(tree: ast.AST) -> Iterator[tuple[ast.AST, str]]:
    """The nodes that move values, each with its function's name. Faster than `ast.walk`."""
    pending = deque([(tree, "")])
    while pending:
        node, function = pending.popleft()
        if type(node) in MOVING:
            yield node, function
            function = node.name if isinstance(node, ast.FunctionDef) else function
        for value in vars(node).values():
            if type(value) is list:
                pending += [(x, function) for x in value if type(x) not in LEAVES]
            elif type(value) not in LEAVES and isinstance(value, ast.AST):
                pending.append((value, function))

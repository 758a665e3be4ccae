"""Follow statements in order, and both ways from each test whose outcome is not known."""

import abc
import ast
import itertools
from collections.abc import Callable, Generator, Iterable
from functools import partial

from builddoctor.analysis.python.calls import LibraryCalls
from builddoctor.analysis.python.expressions import operate, store
from builddoctor.analysis.python.steps import IN_ANY_ORDER, Action, Branch
from builddoctor.analysis.python.values import (
    UNKNOWN,
    DllDirectory,
    Foreign,
    Function,
    Items,
    Namespace,
    Values,
    any_element,
    elements,
    texts,
    union,
)

# It pauses after each statement, and its result says whether the next one is reached.
Run = Generator[None, None, bool]
Variables = dict[str, Values]
_tests = itertools.count()


class Statements(LibraryCalls):
    """The part of an evaluator that knows control flow."""

    branches: tuple[Branch, ...] = ()
    # The last expression that was a statement by itself.
    statement: ast.expr | None = None
    # What the innermost call has returned so far.
    returned: list[Values]
    # The variables at each `break` and `continue` of the innermost loop.
    _exits: dict[type, list[Variables]]

    @abc.abstractmethod
    def run_import(self, node: ast.Import | ast.ImportFrom, scope: Namespace) -> Run: ...

    def block(self, body: Iterable[ast.stmt], scope: Namespace) -> Run:
        for node in body:
            if not (yield from self._statement(node, scope)):
                return False
            yield
        return True

    def _statement(self, node: ast.stmt, scope: Namespace) -> Run:
        match node:
            case ast.Import() | ast.ImportFrom():
                return (yield from self.run_import(node, scope))
            case ast.If(test, body, other):
                bodies = [body if way else other for way in self.test(test, scope)]
                return (yield from self._either(scope, [partial(self.block, x) for x in bodies]))
            case ast.Match(_, cases):
                bodies = [*(case.body for case in cases), []]
                return (yield from self._either(scope, [partial(self.block, x) for x in bodies]))
            case ast.Try() | ast.TryStar():
                return (yield from self._try(node, scope))
            case ast.For() | ast.While():
                return (yield from self._loop(node, scope))
            case ast.With():
                return (yield from self._with(node, scope))
            case ast.ClassDef(name, bases, _, body):
                inner = Namespace(scope.module, "class", parents=[scope])
                yield from self.block(body, inner)
                inner.parents = [x for base in bases for x in self.evaluate(base, scope)]
                scope.variables[name] = (inner,)
                return True
        return self._simple(node, scope)

    def _simple(self, node: ast.stmt, scope: Namespace) -> bool:
        match node:
            case ast.FunctionDef(name):
                outer = scope.parents[0] if scope.kind == "class" else scope
                scope.variables[name] = (Function(node, outer),)
            case ast.Expr(value):
                self.statement = value
                self.evaluate(value, scope)
            case ast.Assign(targets, value):
                values = self.evaluate(value, scope)
                for target in targets:
                    self.assign(target, values, scope)
            case ast.AnnAssign(target, _, value) if value:
                self.assign(target, self.evaluate(value, scope), scope)
            case ast.AugAssign(target, sign, value):
                values = operate(self.evaluate(target, scope), sign, self.evaluate(value, scope))
                self.assign(target, values, scope)
            case ast.Global(names):
                scope.variables["global"] = (*scope.variables.get("global", ()), *names)
            case ast.Return(value):
                self.returned.append(self.evaluate(value, scope))
            case ast.Break() | ast.Continue():
                self._exits.get(type(node), []).append(dict(scope.variables))
        return not isinstance(node, ast.Return | ast.Raise | ast.Break | ast.Continue)

    def assign(self, target: ast.expr, values: Values, scope: Namespace) -> None:
        match target:
            case ast.Name(name) if name in scope.variables.get("global", ()):
                while scope.kind != "module":
                    scope = scope.parents[0]
                # Other imports share the module, and for them the old value may hold.
                store(scope, (name,), values)
            case ast.Name(name):
                scope.variables[name] = values
            case ast.Attribute(owner, name):
                for item in self.evaluate(owner, scope):
                    if isinstance(item, Namespace):
                        store(item, (name,), values)
            case ast.Subscript(owner, index):
                self._assign_item(self.evaluate(owner, scope), self.evaluate(index, scope), values)
            case ast.Tuple(parts) | ast.List(parts):
                items = elements(values)
                fits = items.is_exact and len(items.items) == len(parts)
                for place, part in enumerate(parts):
                    self.assign(part, items.items[place] if fits else any_element(values), scope)

    def _assign_item(self, owners: Values, keys: Values, values: Values) -> None:
        for owner in owners:
            if isinstance(owner, Namespace):
                store(owner, keys, values)
            elif isinstance(owner, Items):
                owner.items, owner.is_exact = [*owner.items, values], False
            for key in texts(keys):
                self.set_variable(owner, key, values)

    def _either(self, scope: Namespace, ways: list[Callable[[Namespace], Run]]) -> Run:
        if len(ways) == 1:
            return (yield from ways[0](scope))
        outer, test, before = self.branches, next(_tests), dict(scope.variables)
        ends: dict[int, Variables] = {}
        for index, way in enumerate(ways):
            scope.variables, self.branches = dict(before), (*outer, (test, index))
            if (yield from way(scope)):
                ends[index] = scope.variables
        # If only one way goes on, what follows is a part of it.
        self.branches = (*outer, *((test, index) for index in ends)) if len(ends) == 1 else outer
        return _merge(scope, list(ends.values()))

    def _try(self, node: ast.Try | ast.TryStar, scope: Namespace) -> Run:
        tried: Variables = {}

        def body(scope: Namespace) -> Run:
            goes_on = yield from self.block(node.body, scope)
            tried.update(scope.variables)
            return goes_on and (yield from self.block(node.orelse, scope))

        def handler(clause: ast.ExceptHandler, scope: Namespace) -> Run:
            _merge(scope, [scope.variables, tried])
            return (yield from self.block(clause.body, scope))

        goes_on = yield from self._either(
            scope, [body, *(partial(handler, x) for x in node.handlers)]
        )
        return (yield from self.block(node.finalbody, scope)) and goes_on

    def _loop(self, node: ast.For | ast.While, scope: Namespace) -> Run:
        items = elements(self.evaluate(node.iter, scope) if isinstance(node, ast.For) else UNKNOWN)
        outer, exits, test = self.branches, self._exits, next(_tests)
        inner = outer if items.is_exact else (*outer, (next(_tests), IN_ANY_ORDER))
        is_search = any(isinstance(x, ast.Break | ast.Return) for x in ast.walk(node))
        ends: list[Variables] = [] if items.is_exact else [dict(scope.variables)]
        goes_on = True
        for index, item in enumerate(list(items.items) or [UNKNOWN] * (not items.is_exact)):
            self._exits = {ast.Break: ends, ast.Continue: []}
            self.branches = (*inner, (test, index)) if is_search else inner
            if isinstance(node, ast.For):
                self.assign(node.target, item, scope)
            before, finished = dict(scope.variables), (yield from self.block(node.body, scope))
            # An item that is not certainly there may have been passed over.
            skipped = [] if items.is_exact else [before]
            ways = [*self._exits[ast.Continue], *skipped, *([scope.variables] if finished else [])]
            if not (goes_on := _merge(scope, ways)) or self.fuel <= 0:
                break
        self.branches, self._exits = outer, exits
        if goes_on and (yield from self.block(node.orelse, scope)):
            ends.append(scope.variables)
        return _merge(scope, ends)

    def _with(self, node: ast.With, scope: Namespace) -> Run:
        managers = [self.evaluate(item.context_expr, scope) for item in node.items]
        for item, values in zip(node.items, managers, strict=True):
            if item.optional_vars:
                self.assign(item.optional_vars, values, scope)
        calls = (x.context_expr.func for x in node.items if isinstance(x.context_expr, ast.Call))
        is_guard = any(Foreign("contextlib.suppress") in self.evaluate(x, scope) for x in calls)
        bodies = [node.body, []] if is_guard else [node.body]
        goes_on = yield from self._either(scope, [partial(self.block, x) for x in bodies])
        for value in union(managers):
            if isinstance(value, DllDirectory):
                self.record(Action.REMOVE_DLL_DIRECTORY, value.paths)
        return goes_on


def _merge(scope: Namespace, ends: list[Variables]) -> bool:
    """Give each variable what it has at any of the ends. False if there is none."""
    merged = dict(ends[0] if ends else scope.variables)
    for variables in ends[1:]:
        for name, values in variables.items():
            if merged.get(name) is not values:
                merged[name] = union([merged.get(name, ()), values])
    scope.variables = merged
    return bool(ends)

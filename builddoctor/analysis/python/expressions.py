"""Evaluate expressions as far as they can be known without running anything."""

import abc
import ast
import operator
from collections.abc import Callable, Iterable
from typing import Any

from builddoctor.analysis.python import paths, standard_library
from builddoctor.analysis.python.values import (
    ANY,
    EITHER,
    MOST_ITEMS,
    OUTSIDE,
    UNKNOWN,
    Foreign,
    Function,
    Items,
    Namespace,
    Values,
    any_element,
    combinations,
    concatenated,
    constant,
    elements,
    is_exact,
    text,
    truth,
    union,
)

COMPARISONS: dict[type, Callable[[Any, Any], object]] = {
    ast.Eq: operator.eq,
    ast.Is: operator.eq,
    ast.NotEq: operator.ne,
    ast.IsNot: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, whole: item in whole,
    ast.NotIn: lambda item, whole: item not in whole,
}
ENVIRONMENT = Foreign("os.environ")
Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp


class Expressions(abc.ABC):
    """The part of an evaluator that needs no order: operators, displays and subscripts."""

    # How many more expressions may be evaluated.
    fuel: int
    # The environment variables that the package has set.
    variables: dict[str, Values]

    @abc.abstractmethod
    def look_up(self, name: str, scope: Namespace) -> Values: ...

    @abc.abstractmethod
    def attribute(self, owner: Any, name: str) -> Values: ...

    @abc.abstractmethod
    def call(self, node: ast.Call, scope: Namespace) -> Values: ...

    @abc.abstractmethod
    def assign(self, target: ast.expr, values: Values, scope: Namespace) -> None: ...

    def evaluate(self, node: ast.expr | None, scope: Namespace) -> Values:
        self.fuel -= 1
        match node:
            case ast.Constant(value):
                return (value.decode(errors="replace") if isinstance(value, bytes) else value,)
            case ast.Name(name):
                return self.look_up(name, scope)
            case ast.Attribute(owner, name):
                return union(self.attribute(item, name) for item in self.evaluate(owner, scope))
            case ast.Call():
                return self.call(node, scope)
            case ast.List(parts) | ast.Tuple(parts) | ast.Set(parts):
                return (self.items(parts, scope),)
            case ast.JoinedStr(parts):
                return concatenated([self.evaluate(part, scope) for part in parts])
            case ast.FormattedValue(inner) | ast.Starred(inner):
                return self.evaluate(inner, scope)
            case ast.Lambda():
                return (Function(node, scope),)
            case None:
                return (None,)
        return self._compound(node, scope)

    def _compound(self, node: ast.expr, scope: Namespace) -> Values:
        match node:
            case ast.BinOp(left, sign, right):
                return operate(self.evaluate(left, scope), sign, self.evaluate(right, scope))
            case ast.Subscript(owner, index):
                return self._subscript(self.evaluate(owner, scope), index, scope)
            case ast.Dict(keys, values):
                entries = Namespace(scope.module, "dict")
                for key, value in zip(keys, values, strict=True):
                    store(entries, self.evaluate(key, scope), self.evaluate(value, scope))
                return (entries,)
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp():
                return (self._comprehension(node, scope),)
            case ast.NamedExpr(target, value):
                self.assign(target, result := self.evaluate(value, scope), scope)
                return result
            case ast.Yield(value) | ast.YieldFrom(value):
                given = self.evaluate(value, scope)
                found = [given] if isinstance(node, ast.Yield) else elements(given).items
                scope.variables["yield"] = union([scope.variables.get("yield", ()), *found])
                return UNKNOWN
        return self._logical(node, scope)

    def _logical(self, node: ast.expr, scope: Namespace) -> Values:
        match node:
            case ast.Compare(left, [sign], [right]):
                sides = self.evaluate(left, scope), self.evaluate(right, scope)
                return union(_compared(one, sign, other) for one, other in combinations(sides))
            case ast.UnaryOp(ast.Not(), operand):
                return tuple(not value for value in self.test(operand, scope))
            case ast.UnaryOp(ast.USub(), ast.Constant(int(number))):
                return (-number,)
            case ast.IfExp(test, body, other):
                return union(
                    self.evaluate(body if x else other, scope) for x in self.test(test, scope)
                )
            case ast.BoolOp(sign, [*firsts, last]):
                stops, found = isinstance(sign, ast.Or), list[Values]()
                for values in (self.evaluate(part, scope) for part in firsts):
                    ending = (x for x in values if stops in truth(x))
                    found.append(tuple(x if stops or is_exact(x) else False for x in ending))
                    if all(truth(value) == (stops,) for value in values):
                        return union(found)
                return union([*found, self.evaluate(last, scope)])
        return UNKNOWN

    def test(self, node: ast.expr, scope: Namespace) -> Values:
        """True, false, or both."""
        return union(map(truth, self.evaluate(node, scope))) or EITHER

    def items(self, parts: Iterable[ast.expr], scope: Namespace) -> Items:
        found = Items()
        for part in parts:
            if isinstance(part, ast.Starred):
                more = elements(self.evaluate(part, scope))
                found = Items([*found.items, *more.items], found.is_exact and more.is_exact)
            else:
                found.items.append(self.evaluate(part, scope))
        return found

    def _comprehension(self, node: Comprehension, outer: Namespace) -> Items:
        found, scope = Items(is_exact=False), Namespace(outer.module, "call", parents=[outer])

        def run(loops: list[ast.comprehension]) -> None:
            if not loops:
                found.items.append(self.evaluate(node.elt, scope))
                return
            for item in list(elements(self.evaluate(loops[0].iter, scope)).items):
                self.assign(loops[0].target, item, scope)
                if self.fuel > 0 and all(True in self.test(x, scope) for x in loops[0].ifs):
                    run(loops[1:])

        run(node.generators)
        return found

    def _subscript(self, owners: Values, index: ast.expr, scope: Namespace) -> Values:
        if isinstance(index, ast.Slice):
            ends = [self.evaluate(x, scope) for x in (index.lower, index.upper, index.step)]
            return union(_sliced(*way) for way in combinations([owners, *ends]))
        return union(self.item(*way) for way in combinations([owners, self.evaluate(index, scope)]))

    def item(self, owner: Any, key: Any) -> Values:
        if owner == ENVIRONMENT:
            return self.variables.get(text(key), (OUTSIDE,))
        if isinstance(owner, Namespace) and owner.kind == "dict":
            known = is_exact(key) and ANY not in owner.variables and owner.variables.get(text(key))
            return known or union(owner.variables.values()) or UNKNOWN
        if isinstance(owner, Items):
            is_there = isinstance(key, int) and -len(owner.items) <= key < len(owner.items)
            return owner.items[key] if is_there and owner.is_exact else any_element((owner,))
        return UNKNOWN


def store(entries: Namespace, keys: Values, values: Values) -> None:
    for key in (text(key) if is_exact(key) else ANY for key in keys):
        entries.variables[key] = union([entries.variables.get(key, ()), values])


def operate(left: Values, sign: ast.operator, right: Values) -> Values:
    return union(_operated(one, sign, other) for one, other in combinations([left, right]))


def _operated(left: Any, sign: ast.operator, right: Any) -> Values:
    if isinstance(sign, ast.Mod) and isinstance(left, str):
        arguments = right.items if isinstance(right, Items) else [(right,)]
        named = right.variables if isinstance(right, Namespace) else {}
        return standard_library.formatted(left, arguments, named)
    if isinstance(left, Items) or isinstance(right, Items):
        first, second = elements((left,)), elements((right,))
        items = [*first.items, *second.items]
        is_whole = first.is_exact and second.is_exact and len(items) <= MOST_ITEMS
        return (Items(items[:MOST_ITEMS], is_whole and isinstance(sign, ast.Add)),)
    if not (isinstance(left, str) or isinstance(right, str)):
        return UNKNOWN
    if isinstance(sign, ast.Div):
        return (paths.joined(text(left), text(right)),)
    return concatenated([(left,), (right,)]) if isinstance(sign, ast.Add) else UNKNOWN


def _compared(left: Any, sign: ast.cmpop, right: Any) -> Values:
    if right is None and isinstance(left, str) and truth(left) != EITHER:
        left = ""
    if not (is_exact(left) and is_exact(right)):
        return EITHER
    try:
        return (COMPARISONS[type(sign)](constant(left), constant(right)),)
    except TypeError:
        return EITHER


def _sliced(owner: Any, *ends: Any) -> Values:
    is_known = all(end is None or isinstance(end, int) for end in ends) and ends[2] != 0
    if isinstance(owner, Items):
        is_known = is_known and owner.is_exact
        return (Items(owner.items[slice(*ends)] if is_known else list(owner.items), is_known),)
    return (
        (owner[slice(*ends)],)
        if is_known and isinstance(owner, str) and is_exact(owner)
        else UNKNOWN
    )

"""Whether an import at a module's top level is run, by its place in the syntax tree."""

import ast
import enum
from collections import deque
from collections.abc import Iterable, Iterator

from builddoctor.analysis.python.process import Process
from builddoctor.analysis.python.relevance import Relevance
from builddoctor.analysis.python.sources import Module, Sources
from builddoctor.analysis.python.standard_library import UserMachine
from builddoctor.analysis.python.values import Namespace, Values


class Certainty(enum.Enum):
    ALWAYS = enum.auto()
    # It is run, and a handler takes its failure.
    TRIED = enum.auto()


class _Tests(Process):
    """Runs a module to learn which way each `if` goes on a machine."""

    def __init__(self, sources: Sources, machine: UserMachine) -> None:
        super().__init__(sources, machine, Relevance(sources), is_eager=False)
        self.ways: dict[ast.expr, Values] = {}

    def test(self, node: ast.expr, scope: Namespace) -> Values:
        self.ways[node] = super().test(node, scope)
        return self.ways[node]


def imports_run(sources: Sources, machine: UserMachine, module: Module) -> dict[str, Certainty]:
    """The imports that are sure to be run, each as its module, and with a name: `..core Tensor`."""
    tree = sources.tree(module.file.member) if module.file else None
    tests = _Tests(sources, machine)
    deque(tests.run_module(module), 0)
    found = _walk(tree.body if tree else (), tests.ways, Certainty.ALWAYS)
    return dict(reversed(list(found)))


def _walk(
    body: Iterable[ast.stmt], ways: dict[ast.expr, Values], certainty: Certainty
) -> Iterator[tuple[str, Certainty]]:
    for node in body:
        match node:
            case ast.Import(names):
                yield from ((alias.name, certainty) for alias in names)
            case ast.ImportFrom(module, names, level):
                source = "." * level + (module or "")
                yield source, certainty
                yield from ((f"{source} {alias.name}", certainty) for alias in names)
            case ast.If(test, then, other) if len(ways.get(test, ())) == 1:
                taken = then if ways[test][0] else other
                yield from _walk(taken, ways, certainty)
                if any(isinstance(x, ast.Raise) for x in taken):
                    return
            case ast.Try(tried, handlers):
                is_fatal = all(isinstance(x.body[-1], ast.Raise) for x in handlers)
                yield from _walk(tried, ways, certainty if is_fatal else Certainty.TRIED)
            case ast.Raise():
                return

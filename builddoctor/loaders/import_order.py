"""The order in which importing a package loads its extensions."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import cached_property

from builddoctor.artifacts.model import Member
from builddoctor.loaders import python_calls
from builddoctor.loaders.python_code import PythonCode
from builddoctor.loaders.site import File, Site
from builddoctor.platforms.interpreter import extension_name

MOST_IMPORT_DEPTH = 50


class ImportOrder:
    def __init__(self, site: Site, code: PythonCode) -> None:
        self._site, self._code = site, code
        self._orders: dict[str, dict[Member, int]] = {}

    def before(self, file: File) -> Iterator[Member]:
        """The extensions that importing the packages around a file loads ahead of it."""
        package = self._dotted(file.path).rpartition(".")[0]
        order = self._import_order(package)
        own_turn = order.get(file.member, len(order))
        return (member for member, turn in order.items() if turn < own_turn)

    def includes(self, file: File) -> bool:
        """Whether importing the packages around a file imports the file too."""
        return file.member in self._import_order(self._dotted(file.path).rpartition(".")[0])

    def _import_order(self, package: str) -> dict[Member, int]:
        if package not in self._orders:
            found = self._run_import(package, set(), 0)
            self._orders[package] = {member: turn for turn, member in enumerate(found)}
        return self._orders[package]

    def _dotted(self, path: str) -> str:
        *directories, name = path.removeprefix(f"{self._site.packages}/").split("/")
        return ".".join([*directories, name.partition(".")[0]])

    @cached_property
    def _modules(self) -> dict[str, Member]:
        modules = {}
        for member in sorted(self._site.artifact.members.values(), key=lambda m: bool(m.binaries)):
            if member.name.endswith(".py") or (member.binaries and extension_name(member.name)):
                modules[self._dotted(self._site.own[member].path)] = member
        return modules

    def _run_import(self, module: str, seen: set[str], depth: int) -> Iterator[Member]:
        parts = module.split(".")
        for name in (".".join(parts[:count]) for count in range(1, len(parts) + 1)):
            as_package = self._modules.get(f"{name}.__init__")
            member = as_package or self._modules.get(name)
            if name in seen or member is None or depth > MOST_IMPORT_DEPTH:
                continue
            seen.add(name)
            if member.binaries:
                yield member
            elif tree := python_calls.parse(self._code.text(member)):
                package = name if as_package else name.rpartition(".")[0]
                for imported in _top_level_imports(tree, package):
                    yield from self._run_import(imported, seen, depth + 1)


def _top_level_imports(tree: ast.AST, package: str) -> Iterator[str]:
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package.rsplit(".", node.level - 1)[0] if node.level else ""
            module = ".".join(filter(None, (base, node.module)))
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.expr):
            pending += reversed(list(ast.iter_child_nodes(node)))

"""The order in which importing a package loads its extensions."""

import ast
import itertools
from collections.abc import Iterator
from functools import cached_property

from builddoctor.analysis.python import loading_calls
from builddoctor.analysis.python.package_code import PythonCode
from builddoctor.artifacts.model import Member
from builddoctor.loaders.site import File, Site
from builddoctor.platforms.file_patterns import extension_name

MOST_IMPORT_DEPTH = 50


class ImportOrder:
    """The top-level imports of an artifact's packages, followed in order."""

    def __init__(self, site: Site, code: PythonCode) -> None:
        self._site, self._code = site, code
        self._orders: dict[str, dict[Member | str, None]] = {}

    def before(self, file: File) -> Iterator[Member]:
        """The extensions that importing the packages around a file loads ahead of it."""
        return (step for step in self._steps_before(file) if isinstance(step, Member))

    def packages_before(self, file: File) -> set[str]:
        """The packages of others that are imported ahead of it."""
        return {step for step in self._steps_before(file) if isinstance(step, str)}

    def includes(self, file: File, member: Member | None = None) -> bool:
        """Whether importing the packages around a file imports that file too, or else `member`."""
        return (member or file.member) in self._steps(file)

    def _steps_before(self, file: File) -> Iterator[Member | str]:
        return itertools.takewhile(lambda step: step is not file.member, self._steps(file))

    def _steps(self, file: File) -> dict[Member | str, None]:
        package = self._dotted(file.path).rpartition(".")[0]
        if package not in self._orders:
            self._orders[package] = dict.fromkeys(self._run_import(package, set(), 0))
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

    @cached_property
    def _own_tops(self) -> set[str]:
        return {name.partition(".")[0] for name in self._modules}

    def _run_import(self, module: str, seen: set[str], depth: int) -> Iterator[Member | str]:
        parts = module.split(".")
        if parts[0] not in self._own_tops:
            yield parts[0]
        for name in (".".join(parts[:count]) for count in range(1, len(parts) + 1)):
            as_package = self._modules.get(f"{name}.__init__")
            member = as_package or self._modules.get(name)
            if name in seen or member is None or depth > MOST_IMPORT_DEPTH:
                continue
            seen.add(name)
            if member.binaries:
                yield member
            elif tree := loading_calls.parse(self._code.text(member)):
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
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            for name in node.args[:1]:
                if isinstance(name, ast.Constant) and isinstance(name.value, str):
                    yield package + name.value if name.value.startswith(".") else name.value
        elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.expr):
            pending += reversed(list(ast.iter_child_nodes(node)))

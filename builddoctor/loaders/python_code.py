"""What a distribution's own Python does before one of its binaries is loaded."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property

from builddoctor.artifacts.model import Artifact, Member
from builddoctor.artifacts.scan import LOADING_WORDS
from builddoctor.errors import CannotCheckError, DamagedError
from builddoctor.loaders import python_calls
from builddoctor.loaders.entries import without_variant
from builddoctor.loaders.python_calls import Call, Effect
from builddoctor.loaders.site import File, Site
from builddoctor.patterns import lazy
from builddoctor.platforms.interpreter import extension_name
from builddoctor.platforms.providers import stem

MOST_IMPORT_DEPTH = 50
SEPARATORS = lazy(r"[/\\]")
OWN_PLACE = {"__file__", "__path__", "__spec__", "files"}


class PythonCode:
    """Read only when a library or a symbol cannot be found without it."""

    def __init__(self, site: Site, artifact: Artifact) -> None:
        self._site, self._artifact = site, artifact
        self._texts: dict[Member, bytes] = {}
        self._orders: dict[str, dict[Member, int]] = {}

    def _text(self, member: Member) -> bytes:
        if member not in self._texts:
            try:
                self._texts[member] = member.read()
            except (DamagedError, CannotCheckError, OSError):
                self._texts[member] = b""  # the rules about the wheel itself report it
        return self._texts[member]

    @cached_property
    def _sources(self) -> list[Member]:
        members = self._artifact.members.values()
        return [member for member in members if member.name.endswith((".py", ".pth"))]

    @cached_property
    def _loaders(self) -> list[Member]:
        if self._artifact is self._site.artifact:
            return [m for m in self._sources if m.contents and m.contents.may_load_libraries]
        return [m for m in self._sources if any(word in self._text(m) for word in LOADING_WORDS)]

    @cached_property
    def calls(self) -> list[tuple[Member, Call]]:
        return [
            (m, call) for m in self._loaders for call in python_calls.loading_calls(self._text(m))
        ]

    @cached_property
    def loads_globally(self) -> bool:
        return any(b"RTLD_GLOBAL" in self._text(member) for member in self._loaders)

    def mentions(self, pattern: str) -> bool:
        search = re.compile(pattern.encode(errors="replace")).search
        return any(search(self._text(member)) for member in self._sources)

    def wrapper_of(self, program: Member) -> Member | None:
        """A script, or Python, that names a program and a library path for the environment."""
        name = re.escape(program.basename.removesuffix(".exe")).encode(errors="replace")
        named = re.compile(rb"""['"/]%s(?:\.exe)?['"\s]""" % name)
        scripts = (
            member
            for member in self._artifact.members.values()
            if member.name.endswith(".sh") or member.basename == program.basename
            if not member.binaries
        )
        for member in (*scripts, *self._loaders):
            if b"LIBRARY_PATH" in self._text(member) and named.search(self._text(member)):
                return member
        return None

    def names(self, member: Member) -> bool:
        """Whether any string names a file, with or without its suffixes."""
        return self.mentions(rf"""['"/]{re.escape(member.basename.partition(".")[0])}['".]""")

    def imports(self, module: str) -> bool:
        """Whether any import statement names a module of this name."""
        name = re.escape(module)
        statement = rf"(?m)^[ \t]*(?:from|import)\b[^\n#]{{0,200}}\b{name}\b"
        return self.mentions(rf"{statement}|import_module\([^\n)]{{0,200}}\b{name}\b")

    def opens(self, file: File, *, by_name: bool = False) -> Member | None:
        """The source that opens a library by its path. `by_name` leaves out mere listings."""
        name, short = file.name.lower(), stem(file.name)
        spellings = {name, short, f"lib{short}", name.partition(".")[0]}
        for member, call in self.calls:
            if call.effect is not Effect.LOAD:
                continue
            leaves = {SEPARATORS.split(text)[-1] for text in call.strings}
            if any(leaf.rstrip(".") in spellings or stem(leaf) == short for leaf in leaves if leaf):
                return member
            # The start of a name that is completed with a version or a backend.
            family = without_variant(short).rstrip("0123456789")
            if family and family in {without_variant(stem(leaf)) for leaf in leaves}:
                return member
            patterns = [leaf for leaf in leaves if "*" in leaf] or ["*"]
            if call.lists and not by_name and any(fnmatchcase(name, p) for p in patterns):
                return member
        vague = (m for m, call in self.calls if call.effect is Effect.LOAD and call.opaque)
        quoted = rf"""(?i)['"/](?:lib)?{re.escape(short)}['".]"""
        return next(vague, None) if not by_name and self._vague_and(quoted) else None

    def _vague_and(self, pattern: str) -> bool:
        return any(call.opaque for _, call in self.calls) and self.mentions(pattern)

    def adds_directory(self, file: File, effect: Effect) -> Member | None:
        """The source that puts a library's directory on a search path."""
        last = file.directory.rpartition("/")[2].lower()
        for member, call in self.calls:
            if call.effect is not effect:
                continue
            parts = {part for text in call.strings for part in SEPARATORS.split(text)}
            parts -= {"", ".", "..", ";", ":", "path"}
            named = any(last == part or (part[0] == "." and last.endswith(part)) for part in parts)
            above = (
                f"/{member.name}".lower().count(f"/{last}/") or file.directory == self._site.root
            )
            beside = above and not OWN_PLACE.isdisjoint(call.names) and len(parts) != 1
            if named or beside or call.opaque or call.lists:
                return member
        return None

    def imported_before(self, file: File) -> Iterator[Member]:
        """The extensions that importing the packages around a file loads ahead of it."""
        package = self._dotted(file.path).rpartition(".")[0]
        order = self._import_order(package)
        own_turn = order.get(file.member, len(order))
        return (member for member, turn in order.items() if turn < own_turn)

    def is_imported_with_package(self, file: File) -> bool:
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
        for member in sorted(self._artifact.members.values(), key=lambda m: bool(m.binaries)):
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
            elif tree := python_calls.parse(self._text(member)):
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

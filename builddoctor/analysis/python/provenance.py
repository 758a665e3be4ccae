"""The ways in which a name can be imported from a package that has no file for it."""

import ast
import functools
import re
from collections.abc import Callable, Collection, Iterable
from functools import cached_property

from builddoctor.analysis.python.sources import Module, Sources
from builddoctor.artifacts import storage
from builddoctor.artifacts.model import Member
from builddoctor.model.lazy_regex import lazy
from builddoctor.platforms.providers import resembles

OPEN_NAMESPACE = lazy(rb"import \*|__getattr__|globals\(\)|locals\(\)|vars\(\)|setattr\(|exec\b")
FILLS_CALLER = lazy(rb"\.f_(?:locals|globals)\b")
MOVES_PATH = lazy(
    rb"__path__ *(?:\+?=[^=]|\.(?:append|insert|extend)|\[[^]]*\] *=)|declare_namespace"
)
REGISTERS = lazy(rb"modules(?:\[[^\n]*\] *=[^=]|\.setdefault|\.update)|meta_path")
OF_CYTHON, OF_RUST = b"__pyx_", b"/rustc/"


class Provenance:
    """Whether an absent module is lost. `reached` are the modules that are imported before it."""

    def __init__(
        self,
        sources: Sources,
        reached: Collection[Module],
        imported_by: Callable[[Module], Iterable[Module]],
    ) -> None:
        self._sources, self._reached, self._imported_by = sources, reached, imported_by
        self._is_open = functools.cache(self._has_open_namespace)
        self.may_be_made = functools.cache(self._may_be_made)

    def _text(self, module: Module) -> bytes:
        is_python = module.file and not module.is_extension
        return self._sources.text(module.file.member) if module.file and is_python else b""

    def lost_part(self, path: str, importer: Module, *, may_be_attribute: bool) -> str | None:
        """The first step of a path for which a package has neither a file nor a variable."""
        modules = self._sources.modules
        while (home := path.rpartition("/")[0]) and home not in modules:
            path, may_be_attribute = home, False
        package, name = modules.get(home), path.rpartition("/")[2]
        if not (package and package.is_package and name.isidentifier()) or package.is_extension:
            return None
        # Other distributions add to a namespace, unless that lies inside a package.
        if not any(x.file for x in (package, *self._sources.parents(home))):
            return None
        if may_be_attribute and self._may_define(package, name, importer):
            return None
        return None if path in self._other_files else path

    def _has_open_namespace(self, package: Module) -> bool:
        helpers = map(self._text, self._imported_by(package))
        return bool(OPEN_NAMESPACE.search(self._text(package))) or any(
            map(FILLS_CALLER.search, helpers)
        )

    def _may_define(self, package: Module, name: str, importer: Module) -> bool:
        if name.startswith("__") or (
            importer is not package and name.encode() in self._text(package)
        ):
            return True
        if importer is not package:
            return self._is_open(package)
        # A package's own `from . import x` needs the file, unless it has made the name before.
        tree = self._sources.tree(package.file.member) if package.file else None
        for node in tree.body if tree else ():
            text = ast.unparse(node)
            if re.search(
                rf"(?m)^\s*from (?:\.|{self._sources.name_of(package)}) import.*\b{name}\b", text
            ):
                return False
            if (
                re.search(rf"\b{name}\b", text)
                and not isinstance(node, ast.Expr)
                and "__all__" not in text
            ):
                return True
            if OPEN_NAMESPACE.search(text.encode(errors="replace")):
                return True
        return True

    @cached_property
    def _other_files(self) -> set[str]:
        """What is imported without being Python source, or is some other rule's concern."""
        files = list(self._sources.site.files)
        native = (x for x in files if x.member.binaries or x.name.endswith((".pyc", ".so", ".pyd")))
        paths = {f"{x.directory}/{x.name.partition('.')[0]}" for x in native}
        paths |= {
            x.path.removesuffix(".py") for x in files if x.artifact is not self._sources.artifact
        }
        folders = {x.directory for x in files}
        while not folders <= paths:
            paths |= folders
            folders = {x.rpartition("/")[0] for x in folders}
        return paths

    def _may_be_made(self, path: str) -> bool:
        """Whether a sibling distribution, an import hook or an extension may supply it."""
        sources, name = self._sources, path.rpartition("/")[2].encode()
        packages = list(sources.parents(path))
        top = packages[-1].path.rpartition("/")[2]
        if any(resembles(top, x) for x in sources.artifact.declared - {sources.artifact.project}):
            return True
        if sources.start_up or any(MOVES_PATH.search(self._text(x)) for x in packages):
            return True
        if any(REGISTERS.search(self._text(package)) for package in packages):
            return True
        for module in self._reached if any(x in self._reached for x in packages) else ():
            text = self._text(module)
            if name in text and (REGISTERS.search(text) or b"setattr(" in text):
                return True
            if module.file and module.is_extension and _may_register(module.file.member, name):
                return True
        return False


def _may_register(extension: Member, name: bytes) -> bool:
    """Whether an extension holds a name. Cython's hold those that they import, and make none."""
    found, tail = set[bytes](), b""
    words = (name, name + b"\0", OF_RUST, OF_CYTHON)
    with open(extension.storage.path, "rb") as file:
        for chunk in storage.chunks(extension.storage, file):
            text, tail = tail + chunk, chunk[-max(map(len, words)) :]
            found.update(word for word in words if word not in found and word in text)
    # Rust's strings have no NUL at their end.
    return OF_CYTHON not in found and (name + b"\0" in found or {name, OF_RUST} <= found)

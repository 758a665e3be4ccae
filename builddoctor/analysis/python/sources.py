"""A distribution's modules as they are installed, and their text."""

import ast
import functools
import itertools
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from builddoctor.artifacts.model import Artifact, Member
from builddoctor.artifacts.scan import LOADING_WORDS, may_run_on_import
from builddoctor.loaders.site import File, Site
from builddoctor.model.lazy_regex import lazy
from builddoctor.platforms.file_patterns import extension_name

IMPORT_UP_TO_A_NAME = r"(?m)(?:^[ \t]*(?:from|import)\b.{0,200}|import(?:_module)? ?\([^)]{0,2000})"
# The nearest to the top are read.
MOST_MODULES_EACH_NAME = 12
GLOBAL_MODE = lazy(rb"RTLD_GLOBAL|(?:mode *= *|setdlopenflags\([^\n]{0,60})(?:0x10[0-2]|25[6-8])\b")


@dataclass(frozen=True, eq=False)
class Module:
    """A module or a package. `path` has no suffix, and a namespace package has no `file`."""

    path: str
    file: File | None
    is_package: bool

    @property
    def directory(self) -> str:
        """Where its relative imports start."""
        return self.path if self.is_package else self.path.rpartition("/")[0]

    @property
    def is_extension(self) -> bool:
        return self.file is not None and not self.file.name.endswith((".py", ".pth"))


class Sources:
    """A distribution's Python, which is read only when a library or a symbol is not found."""

    def __init__(self, site: Site, artifact: Artifact) -> None:
        self.site, self.artifact = site, artifact
        self._texts: dict[Member, bytes] = {}
        self._trees: dict[Member, ast.Module | None] = {}
        self.root_of = functools.cache(self._root_of)
        self._matches: dict[str, list[Module]] = {}

    def text(self, member: Member) -> bytes:
        if member not in self._texts:
            self._texts[member] = member.read_or_empty()
        return self._texts[member]

    def tree(self, member: Member) -> ast.Module | None:
        """None for what this Python cannot parse. Of a .pth file, the lines that are run."""
        if member not in self._trees:
            source = self.text(member)
            if member.name.endswith(".pth"):
                source = b"\n".join(re.findall(rb"(?m)^import[ \t].*", source))
            try:
                with warnings.catch_warnings(action="ignore"):
                    self._trees[member] = ast.parse(source)
            except (SyntaxError, ValueError, RecursionError, MemoryError):
                self._trees[member] = None
        return self._trees[member]

    @cached_property
    def modules(self) -> dict[str, Module]:
        """By path. As in an import, a package hides an extension, and that a source file."""
        files = self.site.files_of(self.artifact)
        extensions = [
            x for x in files if x.name.endswith((".so", ".pyd")) and extension_name(x.name)
        ]
        found: dict[str, Module] = {}
        for file in (*(x for x in files if x.name.endswith(".py")), *extensions):
            name = file.name.partition(".")[0]
            path = file.directory if name == "__init__" else f"{file.directory}/{name}"
            other = found.get(path)
            # A plain library may bear the name of the module that wraps it.
            if other and file in extensions and not self._initialises(file):
                continue
            if name == "__init__" or not (other and other.is_package):
                found[path] = Module(path, file, name == "__init__")
        for path in list(found):
            while (path := path.rpartition("/")[0]) not in found and len(path) > self._top:
                found[path] = Module(path, None, True)
        return found

    @property
    def _top(self) -> int:
        return len(self.site.packages)

    def _initialises(self, file: File) -> bool:
        return any(binary.python_modules for binary in self.site.binaries(file))

    @cached_property
    def start_up(self) -> list[Module]:
        """The .pth files, which every interpreter runs as it starts."""
        files = (x for x in self.site.files_of(self.artifact) if x.name.endswith(".pth"))
        return [Module(x.path, x, False) for x in files if x.directory == self.site.packages]

    @cached_property
    def _roots(self) -> list[str]:
        texts = (self.text(item.file.member) for item in self.start_up if item.file)
        lines = (line.strip() for x in texts for line in x.decode(errors="replace").splitlines())
        added = (f"{self.site.packages}/{line}".replace("\\", "/") for line in lines if line)
        return [self.site.packages, *filter(None, map(self.site.directory, added))]

    def _root_of(self, path: str) -> str:
        """The entry of `sys.path` through which a module is imported."""
        while (path := path.rpartition("/")[0]) not in self._roots:
            if len(path) <= self._top or not path.rpartition("/")[2].isidentifier():
                break
        return path

    def top_level(self, name: str, importer: Module) -> Module | None:
        roots = (self.root_of(importer.path), *self._roots)
        return next(filter(None, (self.modules.get(f"{root}/{name}") for root in roots)), None)

    def parent(self, path: str) -> Module | None:
        """The package that holds a module or a file."""
        directory, root = path.rpartition("/")[0], self.root_of(path)
        while len(directory) > len(root) and directory not in self.modules:
            directory = directory.rpartition("/")[0]
        return self.modules.get(directory) if len(directory) > len(root) else None

    def parents(self, path: str) -> Iterator[Module]:
        """Every package around a module, the nearest first."""
        while package := self.parent(path):
            yield package
            path = package.path

    def name_of(self, module: Module) -> str:
        return module.path.removeprefix(f"{self.root_of(module.path)}/").replace("/", ".")

    @cached_property
    def _scripts(self) -> list[tuple[Module, Member]]:
        """Those nearest the top first: that is where packages do their loading."""
        every = (*self.start_up, *self.modules.values())
        found = ((x, x.file.member) for x in every if x.file and may_run_on_import(x.file.path))
        return sorted(found, key=lambda pair: (pair[0].path.count("/"), not pair[0].is_package))

    @cached_property
    def loaders(self) -> list[tuple[Module, Member]]:
        """The modules that have a word of loading."""
        return [pair for pair in self._scripts if self.may_load(pair[1])]

    def may_load(self, member: Member) -> bool:
        if self.artifact is self.site.artifact:
            return bool(member.contents and member.contents.may_load_libraries)
        return any(word in self.text(member) for word in LOADING_WORDS)

    @cached_property
    def loads_globally(self) -> bool:
        return any(GLOBAL_MODE.search(self.text(member)) for _, member in self.loaders)

    def _matching(self, word: str, expression: str) -> list[Module]:
        if expression not in self._matches:
            plain, whole = (
                word.encode(errors="replace"),
                re.compile(expression.encode(errors="replace")),
            )
            texts = ((module, self.text(member)) for module, member in self._scripts)
            found = (module for module, text in texts if plain in text and whole.search(text))
            self._matches[expression] = list(itertools.islice(found, MOST_MODULES_EACH_NAME))
        return self._matches[expression]

    def is_named_in_imports(self, name: str) -> bool:
        """Whether a module's top level seems to import something of this name."""
        members = self.artifact.members.values()
        lines = (line for x in members if x.contents for line in x.contents.imports)
        return any(name in re.split(r"\W", line) for line in lines if name in line)

    def quoting(self, file: File) -> list[Module]:
        """The modules that have a file's name in a string, whole or without `lib` and suffix."""
        name = file.name.partition(".")[0]
        bare = name.removeprefix("lib") or name
        whole = (
            rf"""['"/\\](?:lib)?{re.escape(bare)}(?:['"]|\.(?:so|dylib|dll|pyd|exe|[\d*{{%'"]))"""
        )
        return self._matching(bare, whole)

    def texts_quoting(self, member: Member) -> list[bytes]:
        return [self.text(x.file.member) for x in self.quoting(self.site.own[member]) if x.file]

    def importing(self, file: File) -> list[Module]:
        """The modules that import one of a file's name."""
        name = file.name.partition(".")[0]
        statement = rf"{IMPORT_UP_TO_A_NAME}\b{re.escape(name)}\b"
        return self._matching(name, statement) if extension_name(file.name) else []

"""What a wheel holds that can be imported, loaded or started."""

from __future__ import annotations

import keyword
import re
import sys
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property

from packaging.utils import canonicalize_name

from builddoctor.artifacts.model import Artifact, Member
from builddoctor.binaries.facts import Binary, Format
from builddoctor.model.errors import CannotCheckError, DamagedError
from builddoctor.platforms import providers, systems
from builddoctor.platforms.file_patterns import stem

HOST_FORMAT = {"win32": Format.PE, "darwin": Format.MACHO}.get(sys.platform, Format.ELF)
# To import these would be to run a build, a test suite or a demonstration.
NOT_FOR_IMPORT = re.compile(
    r"setup|conftest|noxfile|__\w+__|_?tests?|testing|test_\w+|\w+_tests?|docs?|examples?|samples"
    r"|demos?|benchmarks?|bench|scripts|tools|build|third_party|\w+__mypyc"
)
REGISTERS = re.compile(
    rb"\bregister_(?:sharding|op_strategy|single_dim_(?:op_)?strategy|prop_rule|fake|kernel)\("
    rb"|\b(?:custom_op|triton_op|impl_abstract|library\.(?:Library|define|impl))\("
)
LIBRARY_NAME = re.compile(rb"""["']lib([\w+-]+)""")
VARIANT_WORDS = re.compile(
    r"cpu|gpu|cuda|cu(?=\d)|rocm|hip|xpu|mps|metal|sm(?=_?\d)\w+|gfx\w+|avx\w*|sse\w*|neon|sve"
    r"|generic|no(?:cu|avx|sse)[a-z]*|mpich|openmpi|impi|msmpi|[\d_.-]+"
)


def is_importable(dotted: str) -> bool:
    return all(part.isidentifier() and not keyword.iskeyword(part) for part in dotted.split("."))


def _is_for_import(dotted: str) -> bool:
    return is_importable(dotted) and not any(map(NOT_FOR_IMPORT.fullmatch, dotted.split(".")))


def variant_family(member: Member) -> tuple[str, str]:
    """Equal for builds of one library for different GPUs, instruction sets or versions."""
    directory = member.name.rpartition("/")[0]
    name = re.sub(r"\.(?:cpython|abi3|cp\d|pypy).*", "", member.basename)
    return VARIANT_WORDS.sub("", directory.lower()), VARIANT_WORDS.sub("", stem(name))


class WheelIndex:
    def __init__(self, wheel: Artifact, external: Sequence[str]) -> None:
        self.wheel, self.external = wheel, external
        places = ((wheel.scheme_path(member), member) for member in wheel.members.values())
        self.site = {path: member for (kind, path), member in places if kind == "site"}

    @cached_property
    def binaries(self) -> dict[Member, Binary]:
        """Each native member's code for the wheel's own platform."""
        return {
            member: binary
            for member in self.wheel.native
            for binary in member.binaries
            if binary.format is HOST_FORMAT and not binary.managed
            if not systems.is_foreign(binary, self.wheel.tags)
        }

    @cached_property
    def shipped(self) -> dict[str, Member]:
        """By file name and by the name that other binaries use."""
        own = {b.own_name.rpartition("/")[2]: m for m, b in self.binaries.items() if b.own_name}
        return own | {member.basename: member for member in self.binaries}

    @cached_property
    def needed(self) -> set[str]:
        return {name for member in self.binaries for name in self.needs(member)}

    def needs(self, member: Member) -> list[str]:
        return [need.name.rpartition("/")[2] for need in self.binaries[member].needs]

    def all_needs(self, member: Member) -> list[str]:
        """Its own, and those of the shipped libraries that it needs."""
        names = self.needs(member)
        for name in names:
            if name in self.shipped:
                names += [item for item in self.needs(self.shipped[name]) if item not in names]
        return names

    def is_dependency(self, member: Member) -> bool:
        own_name = (self.binaries[member].own_name or "").rpartition("/")[2]
        return member.basename in self.needed or own_name in self.needed

    def links_torch(self, member: Member) -> bool:
        return any(providers.provider_of(x) is providers.TORCH for x in self.all_needs(member))

    def is_users_to_supply(self, library: str) -> bool:
        return any(fnmatchcase(library.lower(), glob.lower()) for glob in self.external)

    def is_systems_to_supply(self, library: str) -> bool:
        """A driver, or a library that the wheel's tag promises."""
        provider = providers.provider_of(library)
        if provider and provider.origin is providers.Origin.DRIVER:
            return True
        binary = next(iter(self.binaries.values()), None)
        return bool(binary and systems.system_of(binary, self.wheel.tags).supplies(library))

    def must_find_itself(self, library: str) -> bool:
        """Whether to offer it from the caller's library path might hide a fault."""
        if self.is_users_to_supply(library):
            return False
        if library in self.shipped:
            return True
        is_wanted = library in self.needed or (
            stem(library) in self._named_libraries and not providers.provider_of(library)
        )
        return is_wanted and not (
            library.startswith("libpython") or self.is_systems_to_supply(library)
        )

    @cached_property
    def wrappers(self) -> set[str]:
        """The commands that it installs which are not themselves binaries."""
        wheel = self.wheel
        places = (wheel.scheme_path(item) for item in wheel.members.values() if not item.binaries)
        scripts = {path for kind, path in places if kind == "scripts"}
        return scripts | (wheel.metadata.scripts if wheel.metadata else set())

    @cached_property
    def is_torch(self) -> bool:
        return "torch/__init__.py" in self.site and any(
            path.startswith("torch/_C.") for path in self.site
        )

    @cached_property
    def needs_torch(self) -> bool:
        return self.is_torch or any(map(self.links_torch, self.binaries))

    @cached_property
    def is_autoloaded(self) -> bool:
        """Whether `import torch` imports it, as a device backend."""
        entry_points = self.wheel.members.get(f"{self.wheel.dist_info}/entry_points.txt")
        return bool(entry_points and b"[torch.backends]" in _text(entry_points))

    def module_name(self, member: Member, suffixes: Sequence[str]) -> str | None:
        """The name under which an extension module is imported."""
        kind, path = self.wheel.scheme_path(member)
        for suffix in suffixes if kind == "site" else ():
            dotted = path.removesuffix(suffix).replace("/", ".").removesuffix(".__init__")
            initialises = dotted.rpartition(".")[2] in self.binaries[member].python_modules
            if path.endswith(suffix) and initialises and is_importable(dotted):
                return dotted
        return None

    def packages(self, suffixes: Sequence[str]) -> list[str]:
        """The outermost packages and modules, those named after the project first."""
        extensions = (self.module_name(member, suffixes) for member in self.binaries)
        names = {name for name in extensions if name and "." not in name}
        for path in self.site:
            if path.endswith("/__init__.py") or (path.endswith(".py") and "/" not in path):
                names.add(path.removesuffix(".py").removesuffix("/__init__").replace("/", "."))
        # A namespace that holds only modules.
        tops = {name.partition(".")[0] for name in names}
        names |= {
            path.removesuffix(".py").replace("/", ".")
            for path in self.site
            if path.endswith(".py") and path.count("/") == 1 and path.partition("/")[0] not in tops
            if self.is_namesake(path.removesuffix(".py").replace("/", "."))
        }
        outermost = [name for name in names if names.isdisjoint(_parents(name))]
        wanted = [
            name
            for name in outermost
            if _is_for_import(name) or (is_importable(name) and self.is_namesake(name))
        ]
        return sorted(wanted, key=lambda name: (not self.is_namesake(name), name))

    def is_namesake(self, module: str) -> bool:
        return any(canonicalize_name(x) == self.wheel.project for x in (module, *_parents(module)))

    def member_of(self, module: str) -> str:
        path = module.replace(".", "/")
        names = (
            member.name
            for name, member in self.site.items()
            if name.startswith((f"{path}/__init__.", f"{path}.")) and not name.endswith(".pyi")
        )
        return next(names, path)

    @cached_property
    def _sources(self) -> dict[str, bytes]:
        return {path: _text(member) for path, member in self.site.items() if path.endswith(".py")}

    @cached_property
    def _named_libraries(self) -> set[str]:
        """Those that its Python code may load by name."""
        names = (name for text in self._sources.values() for name in LIBRARY_NAME.findall(text))
        return {name.decode().lower() for name in names}

    def mentions(self, text: str) -> bool:
        """Whether its Python code holds the word, and so may load that library itself."""
        word = re.compile(rb"(?<![A-Za-z0-9])(?:lib)?%b(?![A-Za-z0-9])" % re.escape(text.encode()))
        return any(map(word.search, self._sources.values()))

    def registering_modules(self) -> Iterator[str]:
        """Those that define ops, kernels or sharding rules, and that the package may not import."""
        for path, source in self._sources.items():
            name = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
            if b"torch" in source and REGISTERS.search(source) and _is_for_import(name):
                yield name


def _parents(dotted: str) -> Iterator[str]:
    while dotted := dotted.rpartition(".")[0]:
        yield dotted


def _text(member: Member) -> bytes:
    try:
        return member.read()
    except (CannotCheckError, DamagedError):
        return b""

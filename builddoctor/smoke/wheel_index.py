"""What a wheel holds that can be imported, loaded or started."""

import itertools
import re
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from posixpath import basename

from packaging.utils import canonicalize_name

from builddoctor.analysis.loading.entries import Entry
from builddoctor.analysis.loading.simulation import Simulation
from builddoctor.artifacts.model import Kind, Member
from builddoctor.binaries.facts import Format
from builddoctor.platforms import providers, systems
from builddoctor.platforms.file_patterns import is_for_import, is_importable, stem

HOST_FORMAT = {"win32": Format.PE, "darwin": Format.MACHO}.get(sys.platform, Format.ELF)
REGISTERS = re.compile(
    rb"\bregister_(?:sharding|op_strategy|single_dim_(?:op_)?strategy|prop_rule|fake|kernel)\("
    rb"|\b(?:custom_op|triton_op|impl_abstract|library\.(?:Library|define|impl))\("
)
# No wheel can hold these, so users find them as the caller does.
HOSTS_OWN = (providers.Origin.DRIVER, providers.Origin.TOOLKIT)
LIBRARY_NAME = re.compile(rb"""["']lib([\w+-]+)""")


class WheelIndex:
    """A wheel's packages, and its binaries of the format that `runs`, as the model sees them."""

    def __init__(self, model: Simulation, runs: Format = HOST_FORMAT) -> None:
        self.model, self.wheel = model, model.artifact
        # A directory that is an installed package, whose members lie below its name.
        self.is_package = self.wheel.kind is Kind.DIRECTORY and "__init__.py" in self.wheel.members
        places = ((self.place_of(item), item) for item in self.wheel.members.values())
        self.site = {path: member for (kind, path), member in places if kind == "site"}
        self.binaries = {m: b for m, b in model.binaries if b.format is runs and not b.managed}
        self._entry_points = {entry.member for entry in model.entries}

    def place_of(self, member: Member) -> tuple[str, str]:
        """Where a member installs: `site` or another part of the scheme, and its path there."""
        if self.is_package:
            return "site", f"{self.wheel.path.resolve().name}/{member.name}"
        return self.wheel.scheme_path(member)

    def entry(self, member: Member) -> Entry:
        return self.model.entry_for(member, self.binaries[member])

    def is_dependency(self, member: Member) -> bool:
        """Whether it is loaded only because another binary links it."""
        return member not in self._entry_points

    def links_torch(self, member: Member) -> bool:
        return providers.TORCH in self.model.frameworks_under(self.entry(member))

    def is_promised(self, library: str) -> bool:
        """Whether the wheel's tag promises a library."""
        binary = next(iter(self.binaries.values()), None)
        return bool(binary and systems.system_of(binary, self.wheel.tags).supplies(library))

    @cached_property
    def _needed(self) -> set[str]:
        return {basename(name) for binary in self.binaries.values() for name in binary.needed_names}

    def must_find_itself(self, library: str) -> bool:
        """Whether to offer it from the caller's library path might hide a fault."""
        if self.model.fallback.is_external(library):
            return False
        origin = providers.origin_of(library)
        is_wanted = library in self._needed or (
            stem(library) in self._named_libraries and not origin
        )
        is_hosts = library.startswith("libpython") or origin in HOSTS_OWN
        return self.model.shipped(library) or (
            is_wanted and not is_hosts and not self.is_promised(library)
        )

    @cached_property
    def is_torch(self) -> bool:
        return "torch/__init__.py" in self.site and any(
            path.startswith("torch/_C.") for path in self.site
        )

    @cached_property
    def needs_torch(self) -> bool:
        return self.is_torch or providers.TORCH in providers.frameworks_of(self._needed)

    @property
    def is_autoloaded(self) -> bool:
        """Whether `import torch` imports it, as a device backend."""
        return self.wheel.entry_points.has_section("torch.backends")

    def module_name(self, member: Member, suffixes: Sequence[str]) -> str | None:
        """The name under which an extension module is imported."""
        kind, path = self.place_of(member)
        for suffix in suffixes if kind == "site" else ():
            dotted = path.removesuffix(suffix).replace("/", ".").removesuffix(".__init__")
            initialises = dotted.rpartition(".")[2] in self.binaries[member].python_modules
            if path.endswith(suffix) and initialises and is_importable(dotted):
                return dotted
        return None

    def importers_of(self, extension: Member) -> list[str]:
        """The modules that import it when they are imported, the nearest first."""
        uses = self.model.usage.steps_to(extension, self.entry(extension).loader.system)
        paths = (self.place_of(step.source)[1] for step, _ in uses if not step.is_latent)
        return list(filter(is_for_import, map(_dotted, dict.fromkeys(paths))))

    def packages(self, suffixes: Sequence[str]) -> list[str]:
        """The outermost packages and modules, those named after the project first."""
        extensions = (self.module_name(member, suffixes) for member in self.binaries)
        names = {name for name in extensions if name and "." not in name}
        for path in self.site:
            if path.endswith("/__init__.py") or (path.endswith(".py") and "/" not in path):
                names.add(_dotted(path))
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
            if is_for_import(name) or (is_importable(name) and self.is_namesake(name))
        ]
        return sorted(wanted, key=lambda name: (not self.is_namesake(name), name))

    def public_modules(self, packages: Sequence[str]) -> list[str]:
        """The modules below some packages, without private ones, tests and scripts."""
        found = []
        for path, source in self._sources.items():
            name = _dotted(path)
            above = list(itertools.takewhile(lambda x: x not in packages, _parents(name)))
            is_below = len(above) < name.count(".")
            is_packaged = all(f"{x.replace('.', '/')}/__init__.py" in self.site for x in above)
            is_script = source.startswith(b"#!") and b"__name__" not in source
            if is_below and is_packaged and not is_script and "._" not in name:
                found += [name] if is_for_import(name.partition(".")[2]) else []
        return sorted(found)

    def is_namesake(self, module: str) -> bool:
        return any(canonicalize_name(x) == self.wheel.project for x in (module, *_parents(module)))

    def is_others(self, module: str) -> bool:
        top = module.partition(".")[0]
        return not any(path.startswith((f"{top}/", f"{top}.")) for path in self.site)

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
        return {
            path: self.model.sources.text(item)
            for path, item in self.site.items()
            if path.endswith(".py")
        }

    @cached_property
    def _named_libraries(self) -> set[str]:
        """Those that its Python code may load by name."""
        names = (name for text in self._sources.values() for name in LIBRARY_NAME.findall(text))
        return {name.decode().lower() for name in names}

    def registering_modules(self) -> Iterator[str]:
        """Those that define ops, kernels or sharding rules, and that the package may not import."""
        for path, source in self._sources.items():
            name = _dotted(path)
            if b"torch" in source and REGISTERS.search(source) and is_for_import(name):
                yield name

    def defines_op(self, op: str) -> bool:
        """Whether its Python holds a definition of an op, which may not have been run."""
        namespace, _, name = (re.escape(part).encode() for part in op.partition("::"))
        schema = rb"""["'](?:%s::)?%s\(""" % (namespace, name)
        by_name = rb"""(?:define|_op)\(\s*["']%s::%s["']""" % (namespace, name)
        return any(re.search(schema + b"|" + by_name, text) for text in self._sources.values())


def _dotted(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _parents(dotted: str) -> Iterator[str]:
    while dotted := dotted.rpartition(".")[0]:
        yield dotted

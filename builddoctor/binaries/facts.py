"""What a binary says about itself, as plain values that can cross processes."""

import enum
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from builddoctor.binaries.reader import StringTable
from builddoctor.model.lazy_regex import lazy

# In place of a version: a Mach-O import of a weak definition, which any loaded image may supply.
ANY_IMAGE = "<weak definition>"
CREATES_MODULE = frozenset(("PyModule_Create2", "PyModuleDef_Init"))
INITIALISER = lazy(r"(?s)(?:PyInitU?|PyModExportU?|HPyInit|_cffi_pypyinit)_(.*)")
FEW_NAMES = 4


class Format(enum.StrEnum):
    ELF = "ELF"
    MACHO = "Mach-O"
    PE = "PE"


class Names:
    """A set of symbol names, kept as one string until it is first searched.

    Most export tables are never consulted, and one string pickles far faster than 75,000.
    """

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._joined = "\0".join(names)

    @cached_property
    def all(self) -> frozenset[str]:
        return frozenset(self._joined.split("\0")) if self._joined else frozenset()

    def starting_with(self, prefix: str) -> list[str]:
        padded = f"\0{self._joined}"
        return [prefix + rest.partition("\0")[0] for rest in padded.split(f"\0{prefix}")[1:]]

    def among(self, names: Collection[str]) -> frozenset[str]:
        """Those of some names that it has. For a few, searching costs less than making the set."""
        if len(names) > FEW_NAMES or "all" in vars(self):
            return self.all.intersection(names)
        return frozenset(name for name in names if name in self.starting_with(name))


class TableNames(Names):
    """Names that are still offsets into a string table: cutting them out is the costly part."""

    def __init__(self, table: StringTable, offsets: Sequence[int]) -> None:
        self._table, self._offsets = table, offsets

    @cached_property
    def all(self) -> frozenset[str]:
        return frozenset(self._table.many(self._offsets))

    def starting_with(self, prefix: str) -> list[str]:
        found = set(self._table.offsets_of(prefix))
        return self._table.many(sorted(found.intersection(self._offsets))) if found else []


class Need(NamedTuple):
    """A library that a binary names. An optional one is weak (Mach-O) or delay-loaded (PE)."""

    name: str
    optional: bool = False
    reexported: bool = False


class Imports(NamedTuple):
    """The symbols that a binary requires from one place. Weak references are left out.

    `library` is None where the loader searches a whole scope. Mach-O names lose their leading
    underscore, so that they read like ELF's, and a PE ordinal is `#12`.
    """

    library: str | None
    version: str | None
    names: Names


class Segment(NamedTuple):
    """A loadable ELF segment."""

    offset: int
    address: int
    size: int
    alignment: int


class GpuCode(NamedTuple):
    """Code for one GPU: `sass` or `ptx` for `sm_90a`, `hip` for `gfx90a`, `sycl` for `pvc`."""

    kind: str
    arch: str

    @property
    def is_unreadable(self) -> bool:
        return self.arch.endswith("unknown")

    def __str__(self) -> str:
        return self.arch.replace("sm_", "compute_") if self.kind == "ptx" else self.arch


# Code in a container of a kind that is not known.
UNREADABLE_CUDA, UNREADABLE_HIP = GpuCode("sass", "sm_unknown"), GpuCode("hip", "gfx-unknown")


class GpuUnit(NamedTuple):
    """The code of one source file's kernels. `copies` of its kind are in the binary."""

    codes: frozenset[GpuCode]
    ptx_version: tuple[int, int] | None = None
    copies: int = 1
    # One kernel in it, where that can be read.
    kernel: str = ""


class NumPyUse(enum.Enum):
    """How a binary that knows only NumPy 1 uses it."""

    # It calls `import_array`, which NumPy 2 refuses.
    C_API = enum.auto()
    # Its binding library reads arrays with NumPy 1's layout.
    BINDINGS = enum.auto()


class SignatureFault(NamedTuple):
    """Why a code signature does not cover its file: `part` of `total` bytes or pages, if stale."""

    kind: Literal["absent", "no-directory", "malformed", "overlong", "changed"]
    part: int = 0
    total: int = 0


@dataclass(frozen=True, eq=False)
class Binary:
    """An ELF or PE file, or one slice of a Mach-O file."""

    format: Format
    arch: str
    bits: int
    executable: bool
    # SONAME or install name.
    own_name: str | None = None
    needs: tuple[Need, ...] = ()
    # DT_RPATH or LC_RPATH entries. None where the tag is absent.
    rpath: tuple[str, ...] | None = None
    runpath: tuple[str, ...] | None = None
    imports: tuple[Imports, ...] = ()
    exports: Names = field(default_factory=Names)
    # Exports that stand for another library's: name -> (library, its name there).
    forwarders: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    # The Python modules that it can initialise: `x` for PyInit_x.
    python_modules: tuple[str, ...] = ()
    gpu_units: tuple[GpuUnit, ...] = ()
    old_numpy: NumPyUse | None = None
    fast_math: bool = False

    # ELF.
    interpreter: str | None = None
    versions_needed: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    versions_defined: tuple[str, ...] = ()
    # Exports that exist only as `name@VERSION`, never as the default.
    non_default_exports: Names = field(default_factory=Names)
    # Each export that has a version, as `name@VERSION`.
    versioned_exports: Names = field(default_factory=Names)
    segments: tuple[Segment, ...] = ()
    executable_stack: bool = False
    no_default_libraries: bool = False
    no_dlopen: bool = False
    # The size of its thread-local variables, if it reaches any in the initial-exec model.
    static_tls_bytes: int = 0
    # x86-64 levels: the one that it demands, and the one that it uses and never asks the CPU for.
    isa_needed: int = 0
    isa_assumed: int = 0

    # Mach-O.
    os_name: str | None = None
    minimum_os: tuple[int, int] | None = None
    sdk: tuple[int, int] | None = None
    flat_namespace: bool = False
    signature_fault: SignatureFault | None = None

    # PE: a .NET assembly, which runs whatever its header's machine.
    managed: bool = False
    # The LOAD_LIBRARY_SEARCH flags under which its imports are sought, if it sets any.
    dependent_load_flags: int = 0

    @property
    def gpu_code(self) -> set[GpuCode]:
        return {code for unit in self.gpu_units for code in unit.codes}

    @cached_property
    def imported(self) -> frozenset[str]:
        return frozenset[str]().union(*(group.names.all for group in self.imports))

    @cached_property
    def needed_names(self) -> tuple[str, ...]:
        return tuple(need.name for need in self.needs)

    @property
    def is_for_ios(self) -> bool:
        return self.os_name in ("ios", "ios-simulator")

    @property
    def creates_module(self) -> bool:
        return not CREATES_MODULE.isdisjoint(self.imported)

    @property
    def search_path(self) -> tuple[str, ...]:
        """The entries in force: RUNPATH hides RPATH."""
        return self.runpath if self.runpath is not None else self.rpath or ()

    @property
    def search_path_tag(self) -> str:
        if self.format is Format.MACHO:
            return "LC_RPATH"
        return "RPATH" if self.rpath is not None and self.runpath is None else "RUNPATH"


def python_modules(exports: Names) -> tuple[str, ...]:
    """The modules that it can initialise, for CPython, HPy or cffi on PyPy."""
    names = (x for start in ("Py", "HPyInit_", "_cffi_pypy") for x in exports.starting_with(start))
    return tuple(match[1] for match in map(INITIALISER.fullmatch, names) if match)

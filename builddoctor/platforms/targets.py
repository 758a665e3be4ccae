"""The platforms that headers are judged for: their integer models and predefined macros."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from builddoctor.cxx import filenames
from builddoctor.model.english import nearest
from builddoctor.model.errors import UsageError
from builddoctor.platforms import architectures
from builddoctor.platforms.tags import Platform

SYSTEM_MACROS = {
    "linux": "__linux__ __linux __gnu_linux__ __unix__ __unix __ELF__ __GLIBC__ __GNUC__",
    "android": "__linux__ __linux __ANDROID__ __BIONIC__ __unix__ __unix __ELF__ __GNUC__",
    "macos": "__APPLE__ __MACH__ __GNUC__ __clang__ __apple_build_version__",
    "windows": "_WIN32 WIN32 _MSC_VER",
}
# Macros of systems and tools outside the table, and those that only some rows define.
OTHERWISE_UNDEFINED = """
    __MACOSX __MACOSX__ __CYGWIN__ __MINGW32__ __MINGW64__ __FreeBSD__ __OpenBSD__ __NetBSD__
    __DragonFly__ __sun _AIX __hpux __HAIKU__ __QNX__ __Fuchsia__ __EMSCRIPTEN__ __wasm__ __wasi__
    __mips__ __sparc__ __ia64__ __loongarch__ __loongarch64 __alpha__ __INTEL_COMPILER __BORLANDC__
    __LP64__ _LP64 __ILP32__ _ILP32 _WIN64 WIN64 __arm64__ __WORDSIZE SWIG DOXYGEN __CUDA_ARCH__
"""
# Words in a path that tie a file to some systems or processors.
SYSTEM_WORDS = {
    "linux": "linux posix unix",
    "android": "android linux posix unix",
    "macos": "macos macosx osx mac darwin apple mps metal posix unix",
    "windows": "windows win win32 win64 msvc winapi",
    "other": "freebsd openbsd netbsd solaris aix zos emscripten wasm",
}
ARCH_WORDS = {row.name: row.path_words for row in architectures.ARCHITECTURES}
PLATFORM_WORDS = frozenset(" ".join([*SYSTEM_WORDS.values(), *ARCH_WORDS.values()]).split())
GPU_WORDS = frozenset({"cuda", "hip", "rocm", "cudnn", "miopen", "nccl"})
WITH_GPU_TOOLKITS = ("x86_64-linux", "aarch64-linux", "x86_64-windows")
OTHER_CXX_LIBRARIES = ("_LIBCPP_VERSION", "_LIBCPP_EXCEPTION", "__GLIBCXX__")
VERSIONS = {"__GNUC__": "12", "__GLIBC__": "2", "_MSC_VER": "1930"}
SPELLINGS = {"darwin": "macos", "osx": "macos", "macosx": "macos", "win": "windows"}
TRIPLE_FILLERS = ("unknown", "pc", "apple", "gnu", "gnueabihf", "msvc")


@dataclass(frozen=True)
class Target:
    """A system and an architecture, with Clang's name for it, and zig's if zig has its libc."""

    os: str
    arch: str
    triple: str
    zig: str | None

    @property
    def name(self) -> str:
        return f"{self.arch.replace('armv7l', 'armv7')}-{self.os}"

    @property
    def architecture(self) -> architectures.Architecture:
        return architectures.named(self.arch)

    @property
    def pointer_bytes(self) -> int:
        return self.architecture.bits // 8

    @property
    def long_bytes(self) -> int:
        return 4 if self.os == "windows" else self.pointer_bytes

    @property
    def int64(self) -> str:
        """The built-in type that int64_t names."""
        return "long" if self.long_bytes == 8 and self.os != "macos" else "long long"

    def may_compile(self, path: str) -> bool:
        """Whether a file may be built for it. `src/win32/io.c` is not, on Linux."""
        words, ending = filenames.words_of(path), filenames.suffix(path)
        # Metal is a language of its own, in which long and int64_t are always one type.
        if ending == "metal" or (ending in ("m", "mm") and self.os != "macos"):
            return False
        for_gpu = filenames.is_gpu_source(path) or not words.isdisjoint(GPU_WORDS)
        if for_gpu and self.name not in WITH_GPU_TOOLKITS:
            return False
        if words.isdisjoint(PLATFORM_WORDS):
            return True
        for table, own in ((SYSTEM_WORDS, self.os), (ARCH_WORDS, self.arch)):
            named = [key for key, spelt in table.items() if not words.isdisjoint(spelt.split())]
            if named and own not in named:
                return False
        return True

    @functools.cached_property
    def types(self) -> Mapping[str, tuple[str, int]]:
        """Each spelling of an integer type: the built-in type that it names, and its size."""
        sizes = {"char": 1, "short": 2, "int": 4, "long": self.long_bytes, "long long": 8}
        pointer = "int" if self.pointer_bytes == 4 else self.int64
        pointer = "long" if self.os == "macos" else pointer
        signed = {name: name for name in sizes}
        signed |= {"int64_t": self.int64, "int32_t": "int", "intptr_t": pointer}
        types = {"*": ("*", self.pointer_bytes)}
        for spelling, name in signed.items():
            types[spelling] = (name, sizes[name])
            unsigned = f"u{spelling}" if spelling.endswith("_t") else f"unsigned {spelling}"
            types[unsigned] = (f"unsigned {name}", sizes[name])
        return types | {
            "size_t": types["uintptr_t"],
            "ssize_t": types["intptr_t"],
            "ptrdiff_t": types["intptr_t"],
        }

    @functools.cached_property
    def macros(self) -> Mapping[str, str | None]:
        """What its usual compiler and C library define. None is known to be undefined."""
        known = [OTHERWISE_UNDEFINED, *SYSTEM_MACROS.values()]
        known += [f"{row.macros} {row.msvc_macros}" for row in architectures.ARCHITECTURES]
        macros: dict[str, str | None] = dict.fromkeys(" ".join(known).split())
        if self.os in ("linux", "android"):
            del macros["__clang__"]  # either compiler is usual
        of_arch = (
            self.architecture.msvc_macros if self.os == "windows" else self.architecture.macros
        )
        own = f"{SYSTEM_MACROS[self.os]} {of_arch}".split()
        if self.pointer_bytes == 8:
            own += ["_WIN64", "WIN64"] if self.os == "windows" else ["__LP64__", "_LP64"]
        if self.name == "aarch64-macos":
            own.append("__arm64__")
        if self.os == "windows":
            macros |= dict.fromkeys(OTHER_CXX_LIBRARIES)
        else:
            macros["__WORDSIZE"] = str(8 * self.pointer_bytes)
            if self.pointer_bytes == 4:
                del macros["__ILP32__"], macros["_ILP32"]  # it depends on the compiler
        macros |= {name: VERSIONS.get(name, "1") for name in own}
        return macros | {name: str(value) for name, value in self._limits().items()}

    def _limits(self) -> dict[str, int]:
        values = {"__cplusplus": 201703, "CHAR_BIT": 8, "LONG_BIT": 8 * self.long_bytes}
        widths = {"INT": 4, "INT32": 4, "INT64": 8, "LLONG": 8, "LONG": self.long_bytes}
        for name, size in (widths | {"INTPTR": self.pointer_bytes}).items():
            values[f"{name}_MAX"] = (1 << 8 * size - 1) - 1
            values[f"U{name}_MAX"] = (1 << 8 * size) - 1
        values |= {"SIZE_MAX": values["UINTPTR_MAX"], "PTRDIFF_MAX": values["INTPTR_MAX"]}
        # Python.h defines these, for every extension module.
        values |= {"SIZEOF_LONG": self.long_bytes, "SIZEOF_VOID_P": self.pointer_bytes}
        if self.os != "windows":
            values |= {"__SIZEOF_LONG__": self.long_bytes, "__SIZEOF_LONG_LONG__": 8}
            values |= dict.fromkeys(("__SIZEOF_POINTER__", "__SIZEOF_SIZE_T__"), self.pointer_bytes)
            values |= {"__LONG_MAX__": values["LONG_MAX"], "__INT_MAX__": values["INT_MAX"]}
        return values


# Every header is judged for these.
USUAL_TARGETS = (
    Target("linux", "x86_64", "x86_64-linux-gnu", "x86_64-linux-gnu"),
    Target("linux", "aarch64", "aarch64-linux-gnu", "aarch64-linux-gnu"),
    Target("linux", "i686", "i686-linux-gnu", "x86-linux-gnu"),
    Target("linux", "armv7l", "armv7-linux-gnueabihf", "arm-linux-gnueabihf"),
    Target("android", "aarch64", "aarch64-linux-android24", None),
    Target("android", "armv7l", "armv7a-linux-androideabi24", None),
    Target("macos", "aarch64", "arm64-apple-macos11", "aarch64-macos"),
    Target("macos", "x86_64", "x86_64-apple-macos11", "x86_64-macos"),
    Target("windows", "x86_64", "x86_64-pc-windows-msvc", "x86_64-windows-gnu"),
)
# These count only when a wheel's tag or --target names them.
OTHER_TARGETS = (
    Target("linux", "ppc64le", "powerpc64le-linux-gnu", "powerpc64le-linux-gnu"),
    Target("linux", "s390x", "s390x-linux-gnu", "s390x-linux-gnu"),
    Target("linux", "riscv64", "riscv64-linux-gnu", "riscv64-linux-gnu"),
    Target("android", "x86_64", "x86_64-linux-android24", None),
    Target("windows", "i686", "i686-pc-windows-msvc", "x86-windows-gnu"),
    Target("windows", "aarch64", "aarch64-pc-windows-msvc", "aarch64-windows-gnu"),
)
TARGETS = {target.name: target for target in USUAL_TARGETS + OTHER_TARGETS}
WINDOWS = TARGETS["x86_64-windows"]


def target_named(name: str) -> Target:
    """Accepts `ARCH-OS` in the common spellings of each, and compiler triples."""
    words = [
        SPELLINGS.get(word) or architectures.canonical(word)
        for word in name.lower().replace("x86-64", "x86_64").split("-")
        if word not in TRIPLE_FILLERS
    ]
    for target in TARGETS.values():
        if name in (target.triple, target.zig) or sorted(words) == sorted((target.arch, target.os)):
            return target
    hint = nearest(name, TARGETS) or f"; choose from {', '.join(TARGETS)}"
    raise UsageError(f"there is no target '{name}'{hint}")


def targets_of(platforms: Iterable[Platform]) -> tuple[Target, ...]:
    """The targets that a wheel's platform tags promise."""
    promised = {(platform.os, arch) for platform in platforms for arch in platform.archs}
    return tuple(target for target in TARGETS.values() if (target.os, target.arch) in promised)

"""The processor architectures, one row each, with the names that other tools give them."""

from typing import NamedTuple

SMALLEST_PAGE = 4096


class Architecture(NamedTuple):
    """A processor family, under its manylinux name. Lists of words are separated by spaces."""

    name: str
    bits: int
    # Debian's name for the directory of its libraries, and the suffix of qemu-user's program.
    triple: str
    qemu: str
    # Its other names in platform tags; and in compiler triples, `uname` and `--target`.
    tag_aliases: str = ""
    other_aliases: str = ""
    # What GCC and Clang define for it, and what MSVC does.
    macros: str = ""
    msvc_macros: str = ""
    # Words in a source file's path that tie the file to it.
    path_words: str = ""
    # The page sizes of Linux kernels differ between distributions; a file must suit the largest.
    largest_page: int = SMALLEST_PAGE
    # Its platform tag and `platform.machine()` on Windows, and what Apple and Microsoft call it.
    windows_tag: str = ""
    windows_machine: str = ""
    vendor_name: str = ""


# fmt: off
ARCHITECTURES = (
    Architecture("x86_64", 64, "x86_64-linux-gnu", "x86_64", other_aliases="amd64 x64",
                 macros="__x86_64__ __x86_64 __amd64__ __amd64", msvc_macros="_M_X64 _M_AMD64",
                 path_words="x86 x64 amd64 sse sse2 avx avx2 avx512 lp64",
                 windows_tag="win_amd64", windows_machine="AMD64"),
    Architecture("i686", 32, "i686-linux-gnu", "i386", tag_aliases="i386 x86",
                 macros="__i386__ __i386", msvc_macros="_M_IX86",
                 path_words="x86 i386 i686 sse sse2", windows_tag="win32", windows_machine="x86"),
    Architecture("aarch64", 64, "aarch64-linux-gnu", "aarch64", tag_aliases="arm64 arm64_v8a",
                 macros="__aarch64__", msvc_macros="_M_ARM64",
                 path_words="arm arm64 aarch64 neon sve lp64", largest_page=65536,
                 windows_tag="win_arm64", windows_machine="ARM64", vendor_name="arm64"),
    Architecture("armv7l", 32, "arm-linux-gnueabihf", "arm",
                 tag_aliases="armeabi_v7a armv6l armv8l", other_aliases="arm armv7",
                 macros="__arm__", msvc_macros="_M_ARM", path_words="arm armv7 neon"),
    Architecture("ppc64le", 64, "powerpc64le-linux-gnu", "ppc64le", other_aliases="powerpc64le",
                 macros="__powerpc__ __powerpc64__ __PPC__ __PPC64__",
                 path_words="ppc ppc64 powerpc vsx altivec", largest_page=65536),
    Architecture("ppc64", 64, "powerpc64-linux-gnu", "ppc64", other_aliases="powerpc64",
                 largest_page=65536),
    Architecture("s390x", 64, "s390x-linux-gnu", "s390x", macros="__s390__ __s390x__",
                 path_words="s390 s390x zarch zvector"),
    Architecture("riscv64", 64, "riscv64-linux-gnu", "riscv64", macros="__riscv",
                 path_words="riscv riscv64 rvv"),
    Architecture("loongarch64", 64, "loongarch64-linux-gnu", "loongarch64", largest_page=16384),
)
# fmt: on
BY_NAME = {row.name: row for row in ARCHITECTURES}
BY_WINDOWS_TAG = {row.windows_tag: row.name for row in ARCHITECTURES if row.windows_tag}
TAG_ALIASES = {alias: row.name for row in ARCHITECTURES for alias in row.tag_aliases.split()}
ALIASES = TAG_ALIASES | {x: row.name for row in ARCHITECTURES for x in row.other_aliases.split()}


def named(name: str) -> Architecture:
    """An architecture's row, or one that says nothing special."""
    return BY_NAME.get(name) or Architecture(name, 64, name, name)


def canonical(spelling: str) -> str:
    return ALIASES.get(spelling, spelling)


def vendor_name(name: str) -> str:
    return named(name).vendor_name or name

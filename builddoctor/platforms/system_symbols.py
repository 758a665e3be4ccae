"""Which release of a C or C++ library first had a symbol, where no symbol version says so."""

import functools

from builddoctor.model.lazy_regex import lazy
from builddoctor.platforms.systems import System, listed

Release = tuple[int, ...]
# In it, librt, libresolv and libanl became parts of libc.
MERGED_GLIBC = (2, 34)
# From musl's release notes. A musllinux tag names no third number.
MUSL = {
    (1, 2, 2): "_Fork reallocarray gettid tcgetwinsize tcsetwinsize",
    (1, 2, 3): "qsort_r pthread_getname_np",
    (1, 2, 5): "statx preadv2 pwritev2",
    (1, 2, 6): "posix_getdents renameat2",
}
# From libc++'s availability tables: the first macOS with each part of the library.
LIBCXX = {
    (10, 12): lazy(r".*(?:shared_timed_mutex|__shared_mutex_base|uncaught_exceptions)"),
    (10, 13): lazy(r"_Z\w{1,5}St\d+bad_(?:optional_access|variant_access|any_cast)"),
    (10, 15): lazy(r"_Z\w{1,5}St3__14__fs10filesystem"),
    (11, 0): lazy(r"_ZNSt3__1\d+__(?:libcpp_atomic_|cxx_atomic_notify|\w+barrier_algorithm)"),
    (12, 0): lazy(r"_ZT[VT]NSt3__1\d+basic_(?:[io]?stringstream|stringbuf|[io]fstream|filebuf)Ic"),
    (13, 3): lazy(r"_ZNSt3__1(?:8to_charsEPcS0_[fde]|22__libcpp_verbose_abort)"),
    (14, 0): lazy(r"_Z\w{1,5}St3__13pmr"),
    (15, 0): lazy(r"__cxa_init_primary_exception|.*(?:__from_native_exception_p|__is_posix_term)"),
    (15, 4): lazy(r"_Z\w{1,5}St3__1(?:17bad_function_call|19bad_expected_accessIv)"),
    (26, 0): lazy(r"_ZNSt3__1(?:27__from_chars_floating_point|13__hash_memory)"),
}


@functools.cache
def _glibc() -> tuple[dict[str, Release], dict[str, str]]:
    added, homes = {}, {}
    for key, *names in map(str.split, listed("glibc")):
        if key[0].isdigit():
            added.update(dict.fromkeys(names, tuple(map(int, key.split(".")))))
        else:
            homes.update(dict.fromkeys(names, key))
    return added, homes


def added_in(system: System, symbol: str) -> Release:
    """The release of its C library that brought a symbol; empty if all have it, or none."""
    if system.libc == "musl":
        return next((release for release, names in MUSL.items() if symbol in names.split()), ())
    return _glibc()[0].get(symbol, ()) if system.libc == "glibc" else ()


def library_holding(system: System, symbol: str) -> str | None:
    """The library that had it on the oldest glibc that is promised, unless that is libc."""
    is_old = system.libc == "glibc" and system.version and system.version < MERGED_GLIBC
    return _glibc()[1].get(symbol) if is_old else None


def macos_with(symbol: str, oldest: Release) -> Release:
    """The first macOS whose libc++ has a symbol, if that is later than `oldest`."""
    return next((x for x, pattern in LIBCXX.items() if x > oldest and pattern.match(symbol)), ())

"""What a file's name says about it."""

import functools
import re

HEADER_SUFFIXES = frozenset({"h", "hh", "hpp", "hxx", "h++", "cuh"})
# Pieces of a header, which need not stand alone.
FRAGMENT_SUFFIXES = frozenset({"inl", "ipp", "inc", "tcc", "tpp", "txx"})
UNIT_SUFFIXES = frozenset({"c", "cc", "cpp", "cxx", "c++", "cu", "hip", "sycl", "m", "mm", "metal"})
INCLUDED_SUFFIXES = HEADER_SUFFIXES | FRAGMENT_SUFFIXES
FRAGMENT_ENDINGS = ("-inl", "_inl", ".inl", "-impl", ".impl")
# Words in a path that set a file apart from the library itself.
AUXILIARY = {"test", "tests", "testing", "unittest", "unittests", "example", "examples", "samples"}
AUXILIARY |= {"bench", "benchs", "benchmark", "benchmarks", "demo", "demos", "fuzz"}


def suffix(path: str) -> str:
    _, dot, ending = path.rpartition("/")[2].rpartition(".")
    return ending.lower() if dot else ""


@functools.lru_cache(maxsize=1 << 15)
def is_header(path: str) -> bool:
    """Whether it is named like a header. Eigen's and libcu++'s have no suffix."""
    ending = suffix(path)
    if ending:
        return ending in INCLUDED_SUFFIXES
    return "/include/" in f"/{path}" and not path.rpartition("/")[2].isupper()


def is_source(path: str) -> bool:
    return is_header(path) or suffix(path) in UNIT_SUFFIXES


def is_fragment(path: str) -> bool:
    return suffix(path) in FRAGMENT_SUFFIXES or path.rpartition(".")[0].endswith(FRAGMENT_ENDINGS)


def is_gpu_source(path: str) -> bool:
    return suffix(path) in ("cu", "cuh", "hip", "sycl")


def is_auxiliary(path: str) -> bool:
    return not AUXILIARY.isdisjoint(words_of(path))


@functools.lru_cache(maxsize=64)
def words_of(path: str) -> frozenset[str]:
    """The words in a path: `src/Win32File.cpp` gives src, win32, file and cpp."""
    return frozenset(map(str.lower, re.findall(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*", path)))

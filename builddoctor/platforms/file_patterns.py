"""What file names say: a library's stem, an extension's tags, and the parts that vary."""

import functools
import keyword
import re
from typing import NamedTuple

from builddoctor.model.lazy_regex import lazy

BINARY_SUFFIX = lazy(r"(?i)\.(?:so(?:\.\d+)*|pyd|dll|dylib|exe)$")
LIBRARY_SUFFIX = lazy(r"(?:\.\d+)*\.(?:so|dylib|dll|pyd)(?:\.\w+)*$")
EXTENSION_SUFFIX = lazy(
    r"\.(?P<tag>(?:cpython-|cp)(?P<version>\d{2,3})(?P<flags>[a-z]*)(?:-(?P<platform>[\w-]+))?"
    r"|abi3t?(?:-[\w-]+)?|(?:pypy|graalpy|hpy)[\w-]*)\.(?:so|pyd)$"
)
HASH = "[0-9a-f]{8,32}"
REPAIR_HASH = lazy(rf"[-.]{HASH}(?=\.|$)")
# What tells the GPU builds of one library apart: a backend and its version.
VARIANT = lazy(
    r"(?<![a-z])(?:cpu|cuda|cu|gpu|rocm|hip|xpu|sm|gfx|avx|sse|neon|sve|mpich|openmpi|impi|msmpi"
    r"|generic|no(?:cu|avx|sse)[a-z]*)(?:\d+[a-z]?)?(?![a-z])|(?<=_)\d{2,3}[af](?![a-z])"
)
TEST_DATA_PATH = lazy(r"(?:^|/)(?:tests?|testdata|test_data|fixtures|samples)/")
TEST_PROGRAM_PATH = lazy(r"(?i)(?:^|[/_.-])(?:unit)?tests?(?:$|[/_.-])|Test(?:s|\b)")
# To import these would be to run a build, a test suite or a demonstration.
NOT_FOR_IMPORT = lazy(
    r"setup|conftest|noxfile|__\w+__|_?tests?|testing|test_\w+|\w+_tests?|docs?|examples?|samples"
    r"|demos?|benchmarks?|bench|scripts|tools|build|third_party|\w+__mypyc"
)

# Stored fingerprints, baselines and SARIF alerts depend on the next three, so they never change.
# The parts of a name that differ from one release or interpreter to the next.
VOLATILE = lazy(
    rf"(?<=-){HASH}(?=[.-])"
    r"|(?<=cpython-)\d+[a-z]*|(?<=[.-]cp)\d+t?|(?<=pypy)\d+-pp\d+"
    r"|(?<=-)\d[^/-]*(?=\.(?:data|dist-info)\b)"
    r"|(?<=\.so)(?:\.\d+)+|\d+(?:\.\d+)+"
)
# Those that can be left out of a path, so that it still names one file of one wheel.
RELEASE_PARTS = lazy(
    rf"-\d[^/-]*(?=\.(?:data|dist-info)/)|-{HASH}(?=\.(?:so|dll|dylib))|(?<=\.so)(?:\.\d+)+$"
)
# The parts of a build machine's directory that differ from one CI run to the next.
RUN_SPECIFIC = lazy(r"(?<=/tmp/).*|(?<=/var/folders/).*|(?<=/)[^/]*\d[^/]*")


class ExtensionName(NamedTuple):
    """An extension's file name: `mod.cpython-313t-darwin.so` is `mod`, (3, 13), `t`, `darwin`."""

    module: str
    version: tuple[int, int] | None = None
    flags: str = ""
    platform: str | None = None
    # All that lies between the module and the suffix.
    tag: str = ""
    # Whether only an extension would be named so: a plain `.so` may be any library.
    certain: bool = True


def extension_name(path: str) -> ExtensionName | None:
    *directories, name = path.split("/")
    module = name.partition(".")[0]
    if module == "__init__" and directories:
        module = directories[-1]
    if match := EXTENSION_SUFFIX.search(name):
        digits = match["version"]
        version = (int(digits[0]), int(digits[1:])) if digits else None
        return ExtensionName(module, version, match["flags"] or "", match["platform"], match["tag"])
    if name.endswith((".so", ".pyd")) and name.count(".") == 1:
        return ExtensionName(module, certain=name.endswith(".pyd"))
    return None


def is_importable(dotted: str) -> bool:
    return all(part.isidentifier() and not keyword.iskeyword(part) for part in dotted.split("."))


def is_for_import(dotted: str) -> bool:
    return is_importable(dotted) and not any(map(NOT_FOR_IMPORT.fullmatch, dotted.split(".")))


def is_named_like_binary(name: str) -> bool:
    # macOS leaves a `._` file of attributes beside each file that it copies to another system.
    return BINARY_SUFFIX.search(name) is not None and "/._" not in f"/{name}"


@functools.lru_cache(maxsize=4096)
def stem(library: str) -> str:
    """A library's bare name: `cudart` for `libcudart-1a2b3c4d.so.12`."""
    name = LIBRARY_SUFFIX.sub("", library.rpartition("/")[2].lower())
    return REPAIR_HASH.sub("", name).removeprefix("lib")


def has_repair_hash(library: str) -> bool:
    """Whether a repair tool made the name, so that no system has it."""
    return REPAIR_HASH.search(library.rpartition("/")[2].lower()) is not None


def without_variant(name: str) -> str:
    """What the alternative builds libx_cuda126 and libx_rocm64 have in common."""
    return re.sub(r"[-_.]+", "", VARIANT.sub("", name.lower()))


def without_versions(name: str) -> str:
    """A name with `*` for its version numbers, Python tags and repair hashes."""
    return VOLATILE.sub("*", name)

"""What CPython supplies to an extension."""

import functools

from builddoctor.model.lazy_regex import lazy
from builddoctor.platforms.systems import listed
from builddoctor.platforms.tags import Tags

PYTHON_DLL = lazy(r"python(?P<major>\d)(?P<minor>\d*)t?(?P<debug>_d)?\.dll|libpypy.*\.dll")
VERSION_IN_NAME = lazy(r"(?:libpython|/Versions/)(\d)\.(\d+)")
LIBPYTHON = lazy(r"(?:^|/)libpython\d[\w.]*\.(?:so[.\d]*|dylib)$|/Python3?T?\.framework/")
PYTHON_SYMBOL = lazy(r"_*(?:Py(?!Init_)[A-Z_]|HPy)")


def exact_python(tags: Tags | None) -> tuple[int, int] | None:
    """The one CPython version that a wheel installs on, if there is only one."""
    if tags and len(tags.interpreters) == 1 and not is_stable_abi(tags):
        return tags.oldest_python if tags.interpreters[0].startswith("cp") else None
    return None


def is_stable_abi(tags: Tags | None) -> bool:
    return bool(tags and any(abi.startswith("abi3") for abi in tags.abis))


def ships_with_python(dll: str, tags: Tags | None) -> bool:
    """Whether the interpreter's own directory has this DLL on Windows."""
    name, version = dll.lower(), exact_python(tags)
    if match := PYTHON_DLL.fullmatch(name):
        named = (int(match["major"]), int(match["minor"])) if match["minor"] else None
        return not match["debug"] and (None in (named, version) or named == version)
    if name == "python-native.dll":
        return tags is None or any(item.startswith("graalpy") for item in tags.interpreters)
    if name == "vcruntime140_1.dll":
        return version is None or version >= (3, 9)
    return name == "vcruntime140.dll"


def is_of_another_python(libpython: str, tags: Tags | None) -> bool:
    """Whether some Python that the tags admit is not of the version in a library's name."""
    named = VERSION_IN_NAME.search(libpython)
    is_promised = exact_python(tags) or is_stable_abi(tags)
    return bool(named and is_promised and (int(named[1]), int(named[2])) != exact_python(tags))


@functools.cache
def api_versions() -> dict[str, tuple[int, ...]]:
    """For each name that some CPython 3 exports, the minor versions that do."""
    table = {}
    for line in listed("cpython"):
        minors, _, names = line.partition(" ")
        table.update(dict.fromkeys(names.split(), tuple(map(int, minors.split(",")))))
    return table


@functools.cache
def _families() -> frozenset[str]:
    return frozenset(name.partition("_")[0] for name in api_versions())


def may_be_pythons(symbol: str, tags: Tags | None) -> bool:
    """Whether CPython may export it: `PyList_Novelty` may be new, `PyMine_Helper` is not."""
    if not PYTHON_SYMBOL.match(symbol):
        return False
    version = exact_python(tags)
    is_listed = (
        version is not None and version[0] == 3 and version[1] in api_versions()["Py_Initialize"]
    )
    return not (is_listed or is_stable_abi(tags)) or symbol.partition("_")[0] in _families()


def absent_from(symbols: frozenset[str], version: tuple[int, int]) -> frozenset[str]:
    """Those that other CPython versions export and this one does not."""
    table = api_versions()
    if version[0] != 3 or version[1] not in table["Py_Initialize"]:
        return frozenset()
    return frozenset(name for name in symbols if version[1] not in table.get(name, version[1:]))

"""What CPython supplies to an extension."""

import functools

from builddoctor.model.lazy_regex import lazy
from builddoctor.platforms.systems import listed
from builddoctor.platforms.tags import Tags

PYTHON_DLL = lazy(
    r"python(?P<major>\d)(?P<minor>\d*)(?P<free>t)?(?P<debug>_d)?\.dll|libpypy.*\.dll"
)
VERSION_IN_NAME = lazy(r"(?:libpython|/Versions/)(\d)\.(\d+)")
LIBPYTHON = lazy(r"(?:^|/)libpython\d[\w.]*\.(?:so[.\d]*|dylib)$|/Python3?T?\.framework/")
PYTHON_SYMBOL = lazy(r"_*(?:Py(?!Init_)[A-Z_]|HPy)")
NEWEST_PYTHON = (3, 15)


def exact_python(tags: Tags | None) -> tuple[int, int] | None:
    """The one CPython version that a wheel installs on, if there is only one."""
    if tags and len(tags.interpreters) == 1 and not is_stable_abi(tags):
        return tags.oldest_python if tags.interpreters[0].startswith("cp") else None
    return None


def admitted_pythons(tags: Tags | None, requires_python: str | None) -> list[tuple[int, int]]:
    """The released versions of Python 3 on which a wheel installs."""
    named = tags.pythons if tags else []
    is_open = not tags or is_stable_abi(tags) or any(x.startswith("py") for x in tags.interpreters)
    later = range(min(named, default=(3, 0))[1], NEWEST_PYTHON[1] + 1) if is_open else ()
    versions = sorted({*named, *((3, minor) for minor in later)})
    return [version for version in versions if admits(requires_python, version)]


@functools.cache
def admits(requires_python: str | None, version: tuple[int, int]) -> bool:
    """Whether Requires-Python lets in any release of a version. pip ignores an invalid one."""
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        wanted = SpecifierSet(requires_python or "")
    except InvalidSpecifier:
        return True
    return any("{}.{}.{}".format(*version, micro) in wanted for micro in (0, *range(40, 0, -1)))


def is_stable_abi(tags: Tags | None) -> bool:
    return bool(tags and any(abi.startswith("abi3") for abi in tags.abis))


def is_free_threaded(tags: Tags) -> bool:
    return all(abi.endswith("t") for abi in tags.abis)


def ships_with_python(dll: str, tags: Tags | None) -> bool:
    """Whether the interpreter's own directory has this DLL on Windows."""
    name, version = dll.lower(), exact_python(tags)
    if match := PYTHON_DLL.fullmatch(name):
        named = (int(match["major"]), int(match["minor"])) if match["minor"] else None
        if named and version and tags and "none" not in tags.abis:
            return not match["debug"] and (named, bool(match["free"])) == (
                version,
                is_free_threaded(tags),
            )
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
def api_versions() -> dict[str, list[str]]:
    """For each name that some CPython 3 exports, the builds that do: `13`, and `13t`."""
    table = {}
    for line in listed("cpython"):
        builds, _, names = line.partition(" ")
        table.update(dict.fromkeys(names.split(), builds.split(",")))
    return table


@functools.cache
def _families() -> frozenset[str]:
    return frozenset(name.partition("_")[0] for name in api_versions())


def may_be_pythons(symbol: str, tags: Tags | None) -> bool:
    """Whether CPython may export it: `PyList_Novelty` may be new, `PyMine_Helper` is not."""
    if not PYTHON_SYMBOL.match(symbol):
        return False
    if not (_listed_build(tags) or is_stable_abi(tags)):
        return True
    family = symbol.partition("_")[0]
    # So bare a prefix says too little, and a released version gains no public function.
    return (
        symbol in api_versions()
        if family == "Py" and _listed_build(tags)
        else family in _families()
    )


def _listed_build(tags: Tags | None) -> str | None:
    version = exact_python(tags)
    if not (tags and version and version[0] == 3) or any(abi.endswith("d") for abi in tags.abis):
        return None
    build = f"{version[1]}{'t' * is_free_threaded(tags)}"
    return build if build in api_versions()["Py_Initialize"] else None


def absent_from(symbols: frozenset[str], tags: Tags | None) -> frozenset[str]:
    """Those that other builds of CPython export, and the one that is tagged does not."""
    build = _listed_build(tags)
    return frozenset(x for x in symbols if build and build not in api_versions().get(x, [build]))

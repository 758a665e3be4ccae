"""What the standard library gives for paths, strings and the platform."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from builddoctor.analysis.python import paths
from builddoctor.analysis.python.values import (
    ANY,
    EITHER,
    OUTSIDE,
    UNKNOWN,
    Items,
    Values,
    concatenated,
    is_exact,
    text,
)
from builddoctor.loaders.site import PREFIX, Site
from builddoctor.model.lazy_regex import lazy

# The modules whose functions take a path first, as a path's methods take the path.
PATH_MODULES = ("os", "os.path", "posixpath", "ntpath", "pathlib", "pathlib.Path", "glob")
SAME_PATH = (
    *("abspath", "realpath", "normpath", "normcase", "fspath", "fsencode", "fsdecode", "resolve"),
    *("absolute", "as_posix", "expanduser", "encode", "decode", "escape", "__str__"),
)
JOINING = ("join", "joinpath", "Path", "PurePath", "PosixPath", "WindowsPath")
EXISTENCE = ("exists", "isdir", "isfile", "is_dir", "is_file")
# These give text from text, whatever its wildcards stand for.
EDITING = ("lower", "upper", "strip", "lstrip", "rstrip", "replace", "removeprefix", "removesuffix")
SPLITTING = ("split", "rsplit", "partition", "rpartition", "splitlines")
FIELD = lazy(r"\{(\w*)[^{}]*\}|%(?:\((\w+)\))?[-\d.]*[sdr]")


class UserMachine(NamedTuple):
    """Where the Python runs: markers as in a requirement, and its version if there is only one."""

    markers: Mapping[str, str]
    python: tuple[int, int] | None

    @property
    def is_windows(self) -> bool:
        return self.markers["os_name"] == "nt"

    @property
    def searches_path(self) -> bool:
        """Whether its Python is so old that on Windows, imports and ctypes search PATH."""
        return self.python is not None and self.python < (3, 8)


def _sequence(values: Iterable[Any], *, is_exact: bool = True) -> Items:
    return Items([(value,) for value in values], is_exact)


def constants(machine: UserMachine, site: Site) -> dict[str, Values]:
    """The values of dotted names, and with `()` after them, the results of calls."""
    markers, on_windows = machine.markers, machine.is_windows
    known: dict[str, Any] = {
        "sys.platform": markers["sys_platform"],
        "os.name": markers["os_name"],
        "sys.version_info.major": 3,
        "sys.frozen": False,
        "platform.python_implementation()": markers["platform_python_implementation"],
        "site.getsitepackages()": _sequence([site.packages], is_exact=False),
        "sys.path": _sequence([site.packages], is_exact=False),
        "sys.executable": f"{PREFIX}/python.exe" if on_windows else f"{PREFIX}/bin/python",
    }
    for value, names in (
        (markers["platform_system"], "platform.system() platform.uname().system"),
        (markers["platform_machine"], "platform.machine() platform.uname().machine"),
        (markers["platform_machine"], "os.uname().machine"),
        ("/", "os.sep os.path.sep"),
        (";" if on_windows else ":", "os.pathsep os.path.pathsep"),
        ("..", "os.pardir os.path.pardir"),
        (".", "os.curdir os.path.curdir"),
        (PREFIX, "sys.prefix sys.exec_prefix sys.base_prefix sys.base_exec_prefix"),
        (OUTSIDE, "os.getcwd() shutil.which() site.USER_BASE site.getusersitepackages()"),
        (False, "typing.TYPE_CHECKING typing_extensions.TYPE_CHECKING"),
    ):
        known |= dict.fromkeys(names.split(), value)
    if machine.python:
        known["sys.version_info"] = _sequence([*machine.python, 0])
        known["sys.version_info.minor"] = machine.python[1]
    return {name: (value,) for name, value in known.items()}


def path_functions(tree: paths.Tree) -> dict[str, Callable[..., Values]]:
    """By their last name, since a path's methods and `os.path` agree. Each takes strings."""
    return {
        **dict.fromkeys(SAME_PATH, lambda path, *_: (paths.normalised(path),)),
        **dict.fromkeys(JOINING, lambda *parts: (paths.joined(*parts),)),
        **dict.fromkeys(EXISTENCE, lambda path, *_: tree.exists(path)),
        **dict.fromkeys(("glob", "iglob"), lambda *parts: (tree.glob(paths.joined(*parts)),)),
        **dict.fromkeys(("iterdir", "scandir"), lambda path, *_: (tree.glob(f"{path}/*"),)),
        "rglob": lambda path, *rest: (tree.glob(paths.joined(path, "**", *rest)),),
        "listdir": lambda path, *_: (tree.names_in(path),),
        "dirname": lambda path, *_: (paths.directory(path),),
        "basename": lambda path, *_: (paths.name(path),),
        "with_name": lambda path, *rest: (paths.joined(paths.directory(path), *rest),),
        "split": lambda path, *_: (_sequence([paths.directory(path), paths.name(path)]),),
    }


def path_attribute(path: str, name: str) -> Values | None:
    if name == "parent":
        return (paths.directory(path),)
    if name == "parents":
        return (_sequence([path := paths.directory(path) for _ in range(8)]),)
    return {"name": (paths.name(path),), "path": (path,)}.get(name)


def string_method(owner: str, name: str, arguments: tuple[Any, ...]) -> Values | None:
    is_known = is_exact(owner) and all(map(is_exact, arguments))
    if name == "join" and arguments:
        if not (isinstance(arguments[0], Items) and arguments[0].items):
            return UNKNOWN
        return concatenated([x for item in arguments[0].items for x in ((owner,), item)][1:])
    if name in ("startswith", "endswith"):
        if not (is_known and arguments):
            return EITHER
        options = (
            [x[0] for x in arguments[0].items] if isinstance(arguments[0], Items) else arguments
        )
        return (getattr(owner, name)(tuple(map(text, options))),)
    if name not in (*EDITING, *SPLITTING):
        return None
    try:
        result = getattr(owner, name)(*arguments)
    except (TypeError, ValueError, OverflowError):
        return UNKNOWN
    if name in EDITING:
        return (text(result),)
    return (_sequence(result, is_exact=is_known),)


def formatted(template: str, arguments: list[Values], named: Mapping[str, Values]) -> Values:
    """A template for `format` or `%`, filled in. Widths and conversions are passed over."""
    parts: list[Values] = []
    start, following = 0, iter(arguments)
    for field in FIELD.finditer(template):
        key = field[1] or field[2]
        given = {**dict(zip(map(str, range(len(arguments))), arguments, strict=True)), **named}
        value = given.get(key, UNKNOWN) if key else next(following, UNKNOWN)
        parts += [(template[start : field.start()],), value]
        start = field.end()
    return concatenated([*parts, (template[start:],)])


def unknown_result(arguments: list[Values]) -> Values:
    """Of another package's function. One that is given a file's name may give its path, or not."""
    names = (x for x in (arguments[-1] if arguments else ()) if isinstance(x, str))
    files = (paths.name(x) for x in names if re.search(r"\.(?:so|dylib|dll|pyd)\b", x))
    found = tuple(f"{ANY}/{name}" for name in files)
    return (*found, None) if found else UNKNOWN

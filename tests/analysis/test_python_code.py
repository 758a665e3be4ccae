"""What the package's own Python does for the loader."""

import pytest

from fixtures.projects import extension_path, with_library
from fixtures.reading import dlopen_error, on_linux, verdicts
from fixtures.toolchain import LINUX, MUSL, WINDOWS

HERE = "import ctypes, glob, os, pathlib\nhere = os.path.dirname(__file__)\n"
PRELOADS = [
    "ctypes.CDLL(os.path.join(here, 'lib', 'libcore.so'))",
    "for name in ['core']:\n    ctypes.cdll.LoadLibrary(f'{here}/lib/lib{name}.so')",
    "for path in glob.glob(here + '/lib/*.so'):\n    ctypes.CDLL(path)",
    "def load(n):\n    return ctypes.CDLL(str(pathlib.Path(here, 'lib', n)))\nload('libcore.so')",
    "class Lib:\n    def __init__(self, name='core'):\n"
    "        self.lib = ctypes.CDLL('{}/lib/lib{}.so'.format(here, name))\nLib()",
    "import sys\nname = {'linux': 'libcore.so', 'darwin': 'x'}[sys.platform]\n"
    "ctypes.CDLL(pathlib.Path(__file__).parents[0] / 'lib' / name)",
    "from ctypes import CDLL as open_library\nopen_library(here + '/lib/libcore.so')",
]
NO_PRELOADS = [
    "from . import ext\nctypes.CDLL(here + '/lib/libcore.so')",
    "def unused():\n    ctypes.CDLL(here + '/lib/libcore.so')\nfrom .ext import f",
    "if os.name == 'nt':\n    ctypes.CDLL(here + '/lib/core.dll')",
    "import typing\nif typing.TYPE_CHECKING:\n    ctypes.CDLL(here + '/lib/libcore.so')",
    "import sys\nif sys.platform == 'darwin':\n    ctypes.CDLL(here + '/lib/libcore.so')",
    "try:\n    ctypes.CDLL(here + '/lib64/libcore.so')\nexcept OSError:\n    pass",
    "# ctypes.CDLL(here + '/lib/libcore.so')",
    "'''ctypes.CDLL(\"libcore.so\")'''",
    "name = 'libcore.so'\nctypes.CDLL('libm.so.6')",
    "for path in glob.glob(here + '/lib/*.dylib'):\n    ctypes.CDLL(path)",
]


@on_linux
@pytest.mark.parametrize("code", PRELOADS + NO_PRELOADS)
def test_preloading_counts_exactly_when_it_works(cc, wheel, check, code):
    built = wheel(with_library(cc, rpath=(), init=HERE + code))
    fails = bool(dlopen_error(built, extension_path(), first="import pkg"))
    assert fails == (code in NO_PRELOADS)
    assert verdicts(check(built)) == ({"library-unreachable": "error"} if fails else {})


@on_linux
def test_preloading_needs_a_soname(cc, wheel, check):
    files = with_library(cc, rpath=(), init=HERE + PRELOADS[0])
    built = wheel(files | {"pkg/lib/libcore.so": cc.library(LINUX, "core", own_name="")})
    assert "libcore.so" in dlopen_error(built, extension_path(), first="import pkg")
    assert verdicts(check(built)) == {"library-unreachable": "error"}


def test_preloading_by_path_does_nothing_for_musl(cc, wheel, check):
    built = wheel(with_library(cc, MUSL, rpath=(), init=HERE + PRELOADS[0]), platform=MUSL.tag)
    assert verdicts(check(built)) == {"library-unreachable": "error"}


@pytest.mark.parametrize(
    ("init", "expected"),
    [
        ("from . import first, ext", {}),
        ("from pkg.wrapper import thing", {}),
        ("import importlib\nimportlib.import_module('.first', __name__)\nfrom . import ext", {}),
        ("from . import ext, first", {"library-unreachable": "error"}),
        ("def later():\n    from . import first", {"library-unreachable": "error"}),
    ],
)
def test_an_extension_that_is_imported_earlier_loads_the_library(cc, wheel, check, init, expected):
    files = with_library(cc, rpath=(), init=init)
    first = cc.extension(LINUX, "first", links=[files["pkg/lib/libcore.so"]], rpath=["$ORIGIN/lib"])
    files |= {extension_path(module="first"): first, "pkg/wrapper.py": "import pkg.first"}
    assert verdicts(check(wheel(files))) == expected


@pytest.mark.parametrize(
    ("code", "loads"),
    [
        ("os.add_dll_directory(os.path.join(here, 'lib'))", True),
        (
            "x = []\nx.append(pathlib.Path(here) / 'lib')\n[os.add_dll_directory(d) for d in x]",
            True,
        ),
        ("ctypes.WinDLL(here + '\\\\lib\\\\CORE.DLL')", True),
        ("os.add_dll_directory(os.path.join(here, 'bin'))", False),
        ("os.add_dll_directory(here)", False),
        ("os.environ['PATH'] += os.pathsep + os.path.join(here, 'lib')", False),
        ("", False),
    ],
)
def test_dll_directories(cc, wheel, check, code, loads):
    built = wheel(with_library(cc, WINDOWS, init=HERE + code), platform=WINDOWS.tag)
    assert verdicts(check(built)) == ({} if loads else {"library-unreachable": "error"})


def test_a_library_that_python_opens_cannot_lean_on_inheritance(cc, wheel, check):
    inner = cc.library(LINUX, "inner")
    outer = cc.library(LINUX, "outer", links=[inner])
    ext = cc.extension(LINUX, links=[outer], rpath=["$ORIGIN"], ldflags=["--disable-new-dtags"])
    files = {extension_path(): ext, "pkg/libouter.so": outer, "pkg/libinner.so": inner}
    assert verdicts(check(wheel(files))) == {}
    opener = {"pkg/tool.py": HERE + "ctypes.CDLL(here + '/libouter.so')"}
    assert "library-unreachable" in verdicts(check(wheel(files | opener)))


def test_a_module_that_nothing_imports_preloads_nothing(cc, wheel, check):
    for init, expected in (("", {"library-unreachable": "error"}), ("from . import _setup", {})):
        files = with_library(cc, rpath=(), init=init) | {"pkg/_setup.py": HERE + PRELOADS[0]}
        assert verdicts(check(wheel(files))) == expected


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ("import dep", HERE + PRELOADS[0], {}),
        ("", HERE + PRELOADS[0], {"library-unreachable": "warning"}),
        ("import dep", "", {"library-unreachable": "error"}),
    ],
)
def test_a_dependency_must_be_imported_to_preload(cc, wheel, check, ours, theirs, expected):
    files = with_library(cc, rpath=(), init=ours, directory="dep/lib")
    library = {"dep/lib/libcore.so": files.pop("dep/lib/libcore.so"), "dep/__init__.py": theirs}
    report = check(wheel(files, requires=["dep"]), with_paths=(wheel(library, name="dep"),))
    assert verdicts(report) == expected


def test_torch_must_be_imported_before_an_extension_that_leans_on_it(cc, wheel, check):
    ext = {extension_path(): cc.extension(LINUX, links=[cc.library(LINUX, "c10")])}
    for init, expected in (
        ("import os, torch\nfrom . import ext", {}),
        ("import os\nfrom . import ext\nimport torch", {"library-unreachable": "warning"}),
    ):
        report = check(wheel(ext | {"pkg/__init__.py": init}, requires=["torch"]))
        assert verdicts(report) == expected


def test_a_path_file_may_add_the_directory_of_a_package(cc, wheel, check):
    start = "import os, pkg_dlls\nfor path in pkg_dlls.__path__:\n    os.add_dll_directory(path)"
    files = with_library(cc, WINDOWS, directory="pkg_dlls") | {"start.py": start}
    assert verdicts(check(wheel(files, platform=WINDOWS.tag))) == {"library-unreachable": "error"}
    assert verdicts(check(wheel(files | {"a.pth": "import start"}, platform=WINDOWS.tag))) == {}

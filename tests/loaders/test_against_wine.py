"""The Windows model against a real CPython for Windows, under Wine. Run by `nox -s wine`."""

import itertools
import os
import subprocess

import pytest

from builddoctor.smoke.environment.fetched import fetch_python
from builddoctor.smoke.machines import Python
from fixtures.projects import extension_path
from fixtures.reading import unpack
from fixtures.toolchain import WINDOWS

pytestmark = pytest.mark.wine
HERE = "import ctypes, os\nhere = os.path.dirname(__file__)\nlib = os.path.join(here, 'lib')\n"
# The module's initialiser returns NULL, which Python reports only once the file has loaded.
LOADS = {
    "import": "try:\n    from . import ext\nexcept SystemError:\n    pass",
    "ctypes": "ctypes.CDLL(os.path.join(here, 'engine.dll'))",
    "ctypes with the system's search": "ctypes.CDLL(os.path.join(here, 'engine.dll'), winmode=0)",
}
SETUPS = {
    "nothing": "{}",
    "directory": "os.add_dll_directory(lib)\n{}",
    "another directory": "os.add_dll_directory(here)\n{}",
    "directory too late": "{}\nos.add_dll_directory(lib)",
    "directory left": "with os.add_dll_directory(lib):\n    pass\n{}",
    "directory closed": "os.add_dll_directory(lib).close()\n{}",
    "directory for another system": "if os.name != 'nt':\n    os.add_dll_directory(lib)\n{}",
    "PATH": "os.environ['PATH'] = lib + os.pathsep + os.environ['PATH']\n{}",
    "preload": "ctypes.WinDLL(os.path.join(lib, 'INNER.DLL'))\n{}",
    "preload of what links it": "ctypes.WinDLL(os.path.join(lib, 'outer.dll'))\n{}",
}


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    """Runs a Windows program, and gives whether it succeeded."""
    prefix = tmp_path_factory.mktemp("wine")
    variables = os.environ | {"WINEPREFIX": str(prefix), "WINEDEBUG": "-all"}
    variables["WINEDLLOVERRIDES"] = "winedbg.exe=d;mscoree=d;mshtml=d"
    # Wine's services would hold a pipe open.
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL) | {"env": variables}
    subprocess.run(["wineserver", "-p"], check=True, **quiet)
    subprocess.run(["wine", "wineboot"], check=True, **quiet)
    yield lambda *words, cwd: not subprocess.run(["wine", *words], cwd=cwd, **quiet).returncode
    subprocess.run(["wineserver", "-k"], **quiet)


@pytest.fixture(scope="module")
def inner(cc):
    return cc.library(WINDOWS, "inner", "EXPORT int inner(void) { return 0; }")


def user_of(cc, inner, stem):
    source = f"IMPORT int inner(void); EXPORT int {stem}(void) {{ return inner(); }}"
    return cc.library(WINDOWS, stem, source, links=[inner])


def imports(wine, built):
    site = unpack(built, built.parent / "site")
    python = fetch_python("windows", "x86_64", Python(11))[0] / "python.exe"
    return wine(python, "-c", "import pkg", cwd=site)


def is_failed(report):
    return any(
        item.rule.startswith("library") and item.severity == "error" for item in report.findings
    )


@pytest.mark.parametrize(("setup", "load"), list(itertools.product(SETUPS, LOADS)))
def test_python_finds_a_dll_exactly_when_the_model_does(cc, wheel, check, wine, inner, setup, load):
    files = {
        "pkg/__init__.py": HERE + SETUPS[setup].format(LOADS[load]),
        "pkg/lib/inner.dll": inner,
        "pkg/lib/outer.dll": user_of(cc, inner, "outer"),
    }
    if load == "import":
        files[extension_path(WINDOWS)] = cc.extension(WINDOWS, calls=["inner"], links=[inner])
    else:
        files["pkg/engine.dll"] = user_of(cc, inner, "engine")
    built = wheel(files, platform=WINDOWS.tag)
    assert is_failed(check(built)) != imports(wine, built)


@pytest.mark.parametrize("inner_in", ["pkg", "pkg/lib", "pkg/other"])
@pytest.mark.parametrize("outer_in", ["pkg", "pkg/lib", "pkg/other"])
def test_a_chain_of_dlls(cc, wheel, check, wine, inner, outer_in, inner_in):
    outer = user_of(cc, inner, "outer")
    files = {
        "pkg/__init__.py": HERE
        + "os.makedirs(lib, exist_ok=True)\n"
        + SETUPS["directory"].format(LOADS["import"]),
        extension_path(WINDOWS): cc.extension(WINDOWS, calls=["outer"], links=[outer]),
        f"{outer_in}/outer.dll": outer,
        f"{inner_in}/inner.dll": inner,
    }
    built = wheel(files, platform=WINDOWS.tag)
    assert is_failed(check(built)) != imports(wine, built)


@pytest.mark.parametrize("directory", ["pkg/bin", "pkg/lib"])
def test_a_program_searches_its_own_directory(cc, wheel, check, wine, inner, directory):
    tool = cc.program(WINDOWS, "tool.exe", calls=["inner"], links=[inner])
    files = {"pkg/__init__.py": HERE + "os.add_dll_directory(lib)", "pkg/bin/tool.exe": tool}
    built = wheel(files | {f"{directory}/inner.dll": inner}, platform=WINDOWS.tag)
    site = unpack(built, built.parent / "site")
    assert is_failed(check(built)) != wine("pkg/bin/tool.exe", cwd=site)

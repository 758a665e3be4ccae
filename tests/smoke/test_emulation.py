"""--emulate on real interpreters, sysroots and wheels, all of which it downloads."""

import subprocess
import sys

import pytest

from builddoctor.model.findings import ExitStatus, Severity
from builddoctor.smoke.environment.fetched import fetch_python
from builddoctor.smoke.machines import Python
from fixtures.smoke.native import MODULE
from fixtures.toolchain import LINUX, LINUX_ARM, WINDOWS, calling

pytestmark = pytest.mark.emulate
OPENS = "import ctypes, os\nctypes.CDLL(os.path.join(os.path.dirname(__file__), {!r})).core()"


@pytest.fixture
def opening(wheel):
    """A wheel whose package calls `core` in a library."""
    return lambda target, library, more=(), **tags: wheel(
        {"pkg/__init__.py": OPENS.format(library.name)}
        | {f"pkg/{each.name}": each for each in (library, *more)},
        **{"platform": target.tag, "python": "py3-none", **tags},
    )


def test_a_release_runs_on_three_platforms(smoke, tmp_path):
    for target in (LINUX, LINUX_ARM, WINDOWS):
        command = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
        command += [f"--platform={target.tag}", "--python-version=3.12", "markupsafe==3.0.3"]
        subprocess.run(command, cwd=tmp_path, check=True)
    report = smoke(*tmp_path.glob("*.whl"), emulate=True, strict=True)
    assert (report.findings, report.exit_status) == ((), ExitStatus.PASSED)
    assert sorted(result.emulator for result in report.smoke) == ["", "Wine", "qemu", "qemu"]


def test_an_atomic_instruction_is_too_new_for_the_oldest_arm(smoke, cc, opening):
    source = "int n; EXPORT int core(void) { return __atomic_fetch_add(&n, 1, __ATOMIC_SEQ_CST); }"
    flags = ("-march=armv8.1-a", "-mno-outline-atomics")
    built = opening(LINUX_ARM, cc.library(LINUX_ARM, "core", source, cflags=flags))
    (finding,) = smoke(built, emulate=True).findings
    assert ("ldaddal" in finding.message, finding.locations[0].path) == (True, "pkg/libcore.so")
    assert smoke(built, emulate=True, cpu=("armv8.2",)).findings == ()


@pytest.mark.parametrize(
    ("target", "name"), [(LINUX, "libgomp.so.1"), (WINDOWS, "libssl-3-x64.dll")]
)
def test_neither_conda_nor_the_host_hides_a_missing_library(smoke, cc, opening, target, name):
    needed = cc.build(target, name, "EXPORT int omp_in_parallel(void) { return 1; }")
    source = calling("EXPORT int core(void)", ["omp_in_parallel"])
    core = cc.library(target, "core", source, links=[needed], rpath=["$ORIGIN"])
    (finding,) = smoke(opening(target, core), emulate=True).findings
    assert (finding.severity, name in finding.message) == (Severity.ERROR, True)
    assert smoke(opening(target, core, [needed]), emulate=True).findings == ()


@pytest.mark.parametrize(("tag", "fails"), [("2_17", True), ("2_28", False)])
def test_the_glibc_is_that_of_the_tag(smoke, cc, opening, tag, fails):
    source = "IMPORT int thrd_current(void); EXPORT int core(void) { return thrd_current(); }"
    built = opening(LINUX, cc.library(LINUX, "core", source), platform=f"manylinux_{tag}_x86_64")
    found = smoke(built, emulate=True).findings
    assert ["thrd_current" in finding.message for finding in found] == [True] * fails


@pytest.mark.parametrize("declares", [False, True])
def test_a_module_that_turns_the_gil_on_is_found(smoke, host, wheel, declares):
    prefix, _ = fetch_python("linux", "x86_64", Python(13, is_free_threaded=True))
    body = "PyObject *m = PyModule_Create(&definition); PyUnstable_Module_SetGIL(m, "
    body += "Py_MOD_GIL_NOT_USED); return m"
    name, flags = "ext.cpython-313t-x86_64-linux-gnu.so", (f"-I{prefix}/include/python3.13t",)
    source = MODULE.format(name="ext", body=body * declares)
    module = host.build(name, source, flags=("-shared", *flags))
    report = smoke(wheel({name: module}, python="cp313-cp313t"), emulate=True)
    assert [finding.rule for finding in report.findings] == ["smoke-gil"] * (not declares)


def test_an_abi3_wheel_meets_both_ends_of_its_range(smoke, cc, wheel):
    source = "import sys; assert sys.version_info < (3, 12), 'too new'"
    files = {"pkg/__init__.py": source, "pkg/libcore.so": cc.library(LINUX, "core")}
    report = smoke(wheel(files, python="cp39-abi3"), emulate=True)
    assert ["too new" in finding.message for finding in report.findings] == [True]
    assert "Python 3.9" in [result.machine for result in report.smoke if not result.failed]


@pytest.mark.parametrize(("module", "status"), [("numpy", 3), ("pkg.lost", 1), ("pytest", 0)])
def test_tests_on_another_python_get_only_the_tools_that_suit_it(smoke, wheel, module, status):
    minor = 13 if sys.version_info.minor == 12 else 12
    path = wheel({"pkg/__init__.py": ""}, python=f"cp3{minor}-cp3{minor}")
    report = smoke(path, emulate=True, tests=f"python -c 'import pkg, {module}'")
    assert report.exit_status == status

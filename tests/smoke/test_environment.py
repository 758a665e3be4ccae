"""When smoke tests run, what they see, and what they leave behind."""

import os
import signal
import subprocess
import sys
import time
import venv
import zipfile
from pathlib import Path

import pytest

from builddoctor.artifacts.wheel import open_wheel
from builddoctor.model.errors import UsageError
from builddoctor.model.findings import ExitStatus
from builddoctor.smoke.environment.unpacking import unpack
from fixtures.smoke.native import SUFFIX

ROOT = Path(__file__).parents[2]
# Leaves a daemon and files behind, says who they are, and perhaps waits to be interrupted.
UNRULY = """
import os, pathlib, subprocess, sys, tempfile, time
daemon = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"],
                          start_new_session={escapes})
for directory in (".", tempfile.gettempdir(), pathlib.Path.home()):
    pathlib.Path(directory, "litter").write_text("")
pathlib.Path({note!r} + ".part").write_text(f"{{os.getpid()}} {{daemon.pid}}")
os.rename({note!r} + ".part", {note!r})
time.sleep({seconds})
"""


class UserEnvironment:
    def __init__(self, root):
        venv.create(root, symlinks=os.name != "nt")
        self.root = root
        self.site = next(root.rglob("site-packages"))

    def install(self, wheel):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(self.site)

    def snapshot(self):
        return {path: path.lstat().st_mtime_ns for path in self.root.rglob("*")}


@pytest.fixture
def user(tmp_path):
    return UserEnvironment(tmp_path / "user")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def test_the_wheel_replaces_an_installed_copy_and_nothing_changes(smoke, package, user):
    user.install(
        package({"pkg/__init__.py": "1 / 0", "pkg/old.py": "", "gone.py": ""}, version="0.9")
    )
    user.install(package({"pkg/addon.py": "", "dep/__init__.py": ""}, name="dep"))
    before = user.snapshot()
    source = """
import importlib.metadata, importlib.util, dep
from . import addon
assert not importlib.util.find_spec("pkg.old") and not importlib.util.find_spec("gone")
assert importlib.metadata.version("pkg") == "1.0"
"""
    report = smoke(package({"pkg/__init__.py": source}, requires=["dep"]), python=str(user.root))
    assert (report.findings, report.smoke[0].passed) == ((), 1)
    assert user.snapshot() == before


def test_a_checkout_does_not_stand_in_for_the_wheel(cli, package, user, tmp_path):
    (tmp_path / "pkg").mkdir()
    for name in ("__init__.py", "forgotten.py"):
        (tmp_path / "pkg" / name).write_text("")
    (user.site / "checkout.pth").write_text(str(tmp_path))
    wheel = package({"pkg/__init__.py": "import pkg.forgotten"})
    path = os.pathsep.join(map(str, (ROOT, tmp_path / "pkg")))
    done = cli("smoke", wheel, "--python", user.root, env={"PYTHONPATH": path})
    assert done.returncode == ExitStatus.FAILED
    assert "No module named 'pkg.forgotten'" in done.stdout


def test_a_search_path_into_a_sibling_package_works(smoke, package, host, user):
    library = host.library("libdep.so")
    user.install(package({"dep/lib/libdep.so": library}, name="dep"))
    module = host.module("ext", links=[library], rpath="$ORIGIN/../dep/lib")
    files = {"pkg/__init__.py": "from . import ext", f"pkg/ext{SUFFIX}": module}
    report = smoke(package(files, requires=["dep"]), python=str(user.root))
    assert (report.findings, report.smoke[0].passed) == ((), 2)


def test_the_callers_library_path_hides_no_fault(smoke, package, host, monkeypatch):
    library = host.library("libbuilt.so")
    module = host.module("ext", links=[library])
    wheel = package({"pkg/__init__.py": "from . import ext", f"pkg/ext{SUFFIX}": module})
    inherited = os.environ.get("LD_LIBRARY_PATH", "")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{library.parent}:{inherited}")
    (finding,) = smoke(wheel).findings
    assert finding.details["library"] == "libbuilt.so"
    supplied = smoke(wheel, external=("libbuilt*",))
    assert (supplied.findings, supplied.smoke[0].passed) == ((), 2)


def test_nor_does_it_supply_a_library_that_is_loaded_by_name(smoke, package, host, monkeypatch):
    inherited = os.environ.get("LD_LIBRARY_PATH", "")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{host.library('libbuilt.so').parent}:{inherited}")
    wheel = package({"pkg/__init__.py": "import ctypes; ctypes.CDLL('libbuilt.so')"})
    (finding,) = smoke(wheel).findings
    assert finding.details["library"] == "libbuilt.so"


def test_a_library_for_torch_does_not_stop_the_others_where_torch_is_absent(
    smoke, package, host, user
):
    binding = host.library("libbinding.so", links=[host.library("libtorch_cpu.so")])
    files = {"pkg/__init__.py": "", "pkg/libbinding.so": binding}
    alone = smoke(package(files), python=str(user.root))
    assert (alone.findings, alone.exit_status) == ((), ExitStatus.INCOMPLETE)
    files[f"pkg/ext{SUFFIX}"] = host.module("ext")
    report = smoke(package(files), python=str(user.root))
    assert (report.findings, report.smoke[0].passed) == ((), 2)
    assert [gap.what for gap in report.unchecked] == ["libbinding.so"]


def test_fresh_shows_a_dependency_that_was_never_declared(smoke, package, user, monkeypatch):
    dependency = package({"dep/__init__.py": ""}, name="dep")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(dependency.parent))
    user.install(dependency)
    files, python = {"pkg/__init__.py": "import dep"}, str(user.root)
    assert smoke(package(files), python=python).findings == ()
    (finding,) = smoke(package(files), python=python, fresh=True).findings
    assert "No module named 'dep'" in finding.message
    declared = smoke(package(files, requires=["dep"]), python=python, fresh=True)
    assert (declared.findings, declared.smoke[0].passed) == ((), 1)
    (gap,) = smoke(package(files, requires=["dep>9"]), python=python, fresh=True).unchecked
    assert gap.required
    assert "dep>9" in gap.reason


def test_fresh_puts_a_requirements_files_in_the_prefix(smoke, package, monkeypatch):
    dependency = package({"runtime-1.0.data/data/lib/table.txt": ""}, name="runtime")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(dependency.parent))
    files = {"pkg/__init__.py": "import sys\nopen(sys.prefix + '/lib/table.txt')"}
    report = smoke(package(files, requires=["runtime"]), fresh=True)
    assert (report.findings, report.smoke[0].passed) == ((), 1)


@pytest.mark.parametrize(
    ("wheel_options", "reason"),
    [
        ({"requires": ["absent>=2", "other; os_name == 'none'"]}, "lacks absent>=2; install that"),
        ({"requires": ["pytest<1"]}, "lacks pytest<1 (it has "),
        ({"python": "cp27-cp27m"}, "its tags do not fit"),
        ({"platform": "win_arm64" if os.name != "nt" else "linux_x86_64"}, "another operating"),
    ],
)
def test_a_wheel_that_cannot_run_says_why(smoke, package, wheel_options, reason):
    wheel = package({"pkg/__init__.py": "1 / 0"}, **wheel_options)
    only = {"family": None, "select": ("smoke-import",)}
    reports = smoke(wheel), smoke(wheel, **only), smoke(wheel, **only, devices=("cpu",))
    assert all(reason in report.unchecked[0].reason for report in reports)
    assert [report.exit_status for report in reports] == [3, 0, 3]
    assert not any(report.smoke for report in reports)


def test_a_device_cannot_be_proven_by_a_wheel_without_torch(smoke, package):
    report = smoke(package({"pkg/__init__.py": ""}), devices=("cuda",))
    assert report.exit_status is ExitStatus.INCOMPLETE
    assert [result.device for result in report.smoke] == ["cpu"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"python": "no-such-python"}, "no such interpreter"),
        ({"devices": ("cuda:x",)}, "device name"),
    ],
)
def test_wrong_usage_is_named(smoke, package, options, words):
    with pytest.raises(UsageError, match=words):
        smoke(package({"pkg/__init__.py": ""}), **options)


def test_a_program_that_is_not_python_is_refused(smoke, package, host):
    with pytest.raises(UsageError, match="is not a Python"):
        smoke(package({"pkg/__init__.py": ""}), python=str(host.program("python")))


def test_devices_without_torch_is_exit_3(cli, user):
    done = cli("devices", "--python", user.root)
    assert done.returncode == ExitStatus.INCOMPLETE
    assert "cannot import torch" in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("ending", [None, "SIGINT", "SIGTERM", "SIGKILL"])
def test_no_process_or_file_survives(package, tmp_path, ending):
    note, outside = tmp_path / "pids", tmp_path / "outside"
    outside.mkdir()
    killed = ending == "SIGKILL"
    source = UNRULY.format(note=str(note), seconds=600 if ending else 0, escapes=not killed)
    command = [sys.executable, "-m", "builddoctor", "smoke", package({"pkg/__init__.py": source})]
    variables = os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": str(outside), "HOME": str(outside)}
    with subprocess.Popen(
        [*command, "--python", sys.executable],
        cwd=outside,
        env=variables,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        # A test run that was started in the background ignores SIGINT, and would pass that on.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert eventually(note.exists)
        if ending:
            process.send_signal(getattr(signal, ending))
    assert process.returncode == {None: 0, "SIGKILL": -9}.get(ending, 130)
    assert eventually(lambda: not any(map(is_running, note.read_text().split())))
    assert killed or list(outside.iterdir()) == []


def test_console_scripts_are_installed(smoke, package):
    files = {"pkg/__init__.py": "import shutil\nassert shutil.which('pkg-tool')"}
    declared = {"pkg-1.0.dist-info/entry_points.txt": "[console_scripts]\npkg-tool = pkg:main"}
    assert smoke(package(files | declared)).findings == ()
    assert smoke(package(files)).exit_status is ExitStatus.FAILED


@pytest.mark.skipif(os.name == "nt", reason="makes a symbolic link")
def test_a_script_replaces_a_link_of_its_name_and_not_the_target(package, tmp_path):
    scripts, real = tmp_path / "bin", tmp_path / "real"
    scripts.mkdir()
    real.write_text("the user's")
    (scripts / "python").symlink_to(real)
    built = package({"pkg-1.0.data/scripts/python": "the wheel's"})
    scheme = dict.fromkeys(("platlib", "data"), str(tmp_path / "site")) | {"scripts": str(scripts)}
    unpack(open_wheel(built, built.name), scheme, sys.executable)
    assert (real.read_text(), (scripts / "python").read_text()) == ("the user's", "the wheel's")


def test_a_library_from_the_callers_path_finds_the_data_beside_it(
    smoke, package, host, monkeypatch
):
    source = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
__attribute__((constructor)) void find_tables(void) {
  Dl_info me;
  char path[4096];
  dladdr(find_tables, &me);
  sprintf(path, "%s/blas/tables.dat", dirname(strdup(me.dli_fname)));
  if (!fopen(path, "r")) abort();
}"""
    home = host.library("libblas9.so", source).parent
    (home / "blas").mkdir()
    (home / "blas" / "tables.dat").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{home}:{os.environ.get('LD_LIBRARY_PATH', '')}")
    wheel = package({"pkg/__init__.py": "import ctypes; ctypes.CDLL('libblas9.so')"})
    assert smoke(wheel, external=("libblas9*",)).findings == ()

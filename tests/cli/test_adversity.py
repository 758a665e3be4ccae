"""A hostile machine ends a run with a message, the right status and nothing left behind."""

import os
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

from builddoctor.system.pool import Pool, WorkerLostError
from fixtures.projects import extension_path, with_library
from fixtures.reading import on_linux
from fixtures.toolchain import LINUX
from fixtures.wheels import make_tree, make_wheel

pytestmark = on_linux
ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}


def limited(**limits):
    import resource

    return lambda: [resource.setrlimit(getattr(resource, k), (v, v)) for k, v in limits.items()]


@pytest.fixture(scope="module")
def big(cc, tmp_path_factory):
    """Its library is too large to be parsed in memory."""
    padded = cc.extension(LINUX).read_bytes() + bytes(64 << 20)
    return make_wheel(tmp_path_factory.mktemp("big"), {extension_path(): padded})


def test_a_full_temporary_directory(cli, big):
    done = cli("check", "--no-smoke", big, preexec_fn=limited(RLIMIT_FSIZE=1 << 20))
    assert (done.returncode, "TMPDIR" in done.stdout, done.stderr) == (3, True, "")


def test_no_temporary_directory_at_all(cli, big):
    done = cli("check", "--no-smoke", big, preexec_fn=limited(RLIMIT_FSIZE=0))
    assert (done.returncode, "temporary directory" in " ".join(done.stdout.split())) == (3, True)


def test_a_bomb_is_refused_under_a_memory_cap(cli, wheel):
    built = wheel({})
    with zipfile.ZipFile(built, "a") as archive:
        archive.writestr("pkg/bomb.so", b"\x7fELF", zipfile.ZIP_DEFLATED)
        archive.getinfo("pkg/bomb.so").file_size = 100 << 30
    done = cli("check", built, preexec_fn=limited(RLIMIT_AS=1 << 30), timeout=120)
    assert (done.returncode, "past the limit" in " ".join(done.stdout.split())) == (3, True)


def test_a_crash_costs_one_call_and_not_the_run():
    with Pool(1) as workers:
        with pytest.raises(WorkerLostError, match="SIGABRT"):
            workers.submit(os.abort).result()
        assert workers.submit(len, "ok").result() == 2


def test_a_parser_that_overruns_is_ended():
    code = "from builddoctor.system import pool_worker as s; s._Served.active = True; import time\n"
    code += "with s.deadline(0.1): time.sleep(600)"
    assert subprocess.run(
        [sys.executable, "-c", code], env=ENVIRONMENT, capture_output=True
    ).returncode


def start(*arguments, scratch):
    command = [sys.executable, "-m", "builddoctor", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        command,
        env=ENVIRONMENT | {"TMPDIR": str(scratch)},
        # A shell makes its background jobs ignore SIGINT, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **pipes,
    )


def children(process):
    lists = Path(f"/proc/{process.pid}/task").glob("*/children")
    return [int(pid) for path in lists for pid in path.read_text().split()]


def test_a_killed_worker_leaves_its_file_unchecked(cc, wheel, tmp_path):
    with start("rpath", wheel(with_library(cc)), scratch=tmp_path) as process:
        while process.poll() is None:
            try:
                [os.kill(pid, signal.SIGKILL) for pid in children(process)]
            except OSError:  # it ended meanwhile
                continue
        output, errors = process.communicate()
    assert (process.returncode, "SIGKILL" in " ".join(output.split()), errors) == (3, True, "")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_nothing_behind(wheel, tmp_path, number):
    scratch, marker = tmp_path / "scratch", tmp_path / "started"
    scratch.mkdir()
    code = f"import os, time\nopen({str(marker)!r}, 'w').write(str(os.getpid()))\ntime.sleep(600)"
    built = wheel({"pkg/__init__.py": code}, platform="any", python="py3-none")
    with start("check", built, scratch=scratch) as process:
        while not (marker.exists() and marker.read_text()) and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(number)
        _, errors = process.communicate()
    assert (process.returncode, errors) == (130, "builddoctor: interrupted\n")
    assert list(scratch.iterdir()) == []
    assert not Path("/proc", marker.read_text()).exists()


def test_a_closed_pipe_is_silent(wheel, tmp_path):
    with start("rpath", wheel({}), scratch=tmp_path) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)


def test_a_full_disk_for_the_report(cli, wheel):
    done = cli("rpath", wheel({}), "-o", "/dev/full")
    assert (done.returncode, "No space left" in done.stderr) == (3, True)


def test_a_console_that_is_not_utf_8(cc, cli, wheel):
    built = wheel({"pkg/数据": cc.program(LINUX, "t", rpath=["/build"])})
    done = cli("rpath", built, env={"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, "pkg/\\u6570\\u636e" in done.stdout) == (0, True)


def test_symlink_loops_and_special_files_in_a_directory(cc, cli, tmp_path):
    tree = make_tree(tmp_path / "tree", with_library(cc))
    (tree / "pkg/up").symlink_to(tree)
    os.mkfifo(tree / "pipe.so")
    assert cli("rpath", tree).returncode == 0
    (tree / "loop.so").symlink_to("loop.so")
    done = cli("rpath", tree)
    assert (done.returncode, "loop.so" in done.stdout) == (3, True)


def test_an_unreadable_file_in_a_directory(cc, cli, tmp_path):
    tree = make_tree(tmp_path / "tree", with_library(cc))
    (tree / "secret.so").symlink_to("/proc/self/mem")  # not even root can read its start
    done = cli("rpath", tree)
    assert (done.returncode, "secret.so: cannot read it" in done.stdout) == (3, True)

"""`--tests` and `--examples`: run against the wheel, recorded, and replayed."""

import json
import sys

import pytest

from builddoctor.model.findings import ExitStatus
from fixtures.smoke.native import SUFFIX
from fixtures.smoke.python_ops import defining, faults_by_op

PYTEST = "pytest -q -p no:cacheprovider"
CHECK = "import pkg\ndef test_answer():\n    assert pkg.answer == 42, 'not the answer'\n"


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A project whose own copy of the package is right, whatever the wheel holds."""
    root = tmp_path / "checkout"
    (root / "pkg").mkdir(parents=True)
    (root / "pkg" / "__init__.py").write_text("answer = 42")
    (root / "test_it.py").write_text(CHECK)
    monkeypatch.chdir(root)
    return root


@pytest.mark.parametrize("command", [PYTEST, f"cd . && A=1 python -m {PYTEST} test_*.py"])
def test_the_tests_judge_the_wheel_and_not_the_checkout(smoke, package, checkout, command):
    (finding,) = smoke(package({"pkg/__init__.py": "answer = 41"}), tests=command).findings
    assert (finding.rule, finding.severity) == ("smoke-tests", "error")
    assert "not the answer" in finding.details["log"]
    assert "test_it.py::test_answer" in finding.items
    (checkout / "pkg" / "__init__.py").write_text("answer = 41")
    report = smoke(package({"pkg/__init__.py": "answer = 42"}), tests=command)
    assert (report.findings, report.unchecked) == ((), ())


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("pytset", "cannot be started"),
        (f"{sys.executable} -m {PYTEST}", "never imports the installed wheel"),
        (f"{PYTEST} --import-mode=importlib pkg", "by its path"),
    ],
)
def test_tests_that_miss_the_wheel_are_exit_3(smoke, package, checkout, command, words):
    (checkout / "pkg" / "test_inside.py").write_text("def test_nothing():\n    pass")
    report = smoke(package({"pkg/__init__.py": "answer = 41"}), tests=command)
    assert report.exit_status is ExitStatus.INCOMPLETE
    assert words in report.unchecked[0].reason


def test_a_failure_is_not_dropped_with_a_rule_that_was_not_selected(smoke, package, checkout):
    wheel = package({"pkg/__init__.py": "answer = 41"})
    assert smoke(wheel, tests=PYTEST, select="smoke-import").exit_status is ExitStatus.INCOMPLETE
    assert smoke(wheel, tests=PYTEST, ignore="smoke-tests").exit_status is ExitStatus.PASSED


def test_a_fresh_environment_borrows_the_test_runner(smoke, package, checkout):
    report = smoke(package({"pkg/__init__.py": "answer = 41"}), tests=PYTEST, fresh=True)
    assert "not the answer" in report.findings[0].details["log"]


def test_a_crash_is_quoted_with_its_innermost_frame(smoke, package, host, checkout):
    files = {"pkg/__init__.py": "", f"pkg/ext{SUFFIX}": host.module("ext")}
    (checkout / "test_it.py").write_text(
        "import ctypes, pkg\ndef test_reading():\n    ctypes.string_at(0)"
    )
    (finding,) = smoke(package(files), tests=PYTEST).findings
    assert "crashes against the installed wheel (SIGSEGV)" in finding.message
    assert "in test_reading" in "".join(finding.details["log"].splitlines()[-10:])


def test_a_hang_is_cut_short(smoke, package, checkout, monkeypatch):
    monkeypatch.setattr("builddoctor.model.limits.TESTS_FACTOR", 0.02)
    command = "python -c 'import pkg, time; time.sleep(60)'"
    (finding,) = smoke(package({"pkg/__init__.py": ""}), tests=command).findings
    assert "gives no answer in 1.2 seconds" in finding.message


def test_configured_tests_run_beside_the_configuration_and_stay_text(cli, package, checkout):
    (checkout / "pyproject.toml").write_text('[tool.builddoctor]\ntests = "python fail.py"')
    (checkout / "fail.py").write_text(
        "import pkg\nprint('```\\n<b>\\x1b[31m')\nraise SystemExit(4)"
    )
    wheel, report = package({"pkg/__init__.py": ""}), checkout / "report"
    outputs = [f"-o{report}.{suffix}" for suffix in ("json", "html", "md")]
    done = cli("smoke", wheel, "--python", sys.executable, *outputs, cwd=checkout / "pkg")
    assert (done.returncode, "\x1b" in done.stdout) == (ExitStatus.FAILED, False)
    assert (
        "exit status 4"
        in json.loads(report.with_suffix(".json").read_text())["findings"][0]["message"]
    )
    assert "&lt;b&gt;" in report.with_suffix(".html").read_text()
    assert "````\n```\n" in report.with_suffix(".md").read_text()


OPS = """
def locked(name, key="CPU", **more):
    def kernel(x, word, level=1):
        assert word == "sesame"
        return (x.as_strided(x.shape, [x.shape[1], 1]) if level == 40 else x).contiguous() * 2
    op(name + "(Tensor x, str word, int level=1) -> Tensor", key, **more)(kernel)

for name in ("in_worker", "in_child", "in_thread", "varied", "refused"):
    locked(name)
locked("scripted", "CompositeImplicitAutograd")
locked("compiled", fake=dense)
op("handle(Tensor x, int address) -> Tensor")(lambda x, address: x + 1)
"""
SUITE = """
import subprocess, sys, threading, pytest, torch, pkg
ops, x = torch.ops.pkg, torch.arange(24.0).view(4, 6)

def test_calls():
    ops.in_worker(x, "sesame"), ops.handle(x, x.data_ptr())
    code = "import torch, pkg; torch.ops.pkg.in_child(torch.ones(2, 2), 'sesame')"
    subprocess.run([sys.executable, "-c", code], check=True, env={})
    thread = threading.Thread(target=ops.in_thread, args=(x, "sesame"))
    thread.start(), thread.join()
    torch.jit.CompilationUnit(
        "def f(x):\\n  return torch.ops.pkg.scripted(x, 'sesame')\\n"
    ).f(x)
    with pytest.raises(AssertionError):
        ops.refused(x, "wrong")
    for rows in range(2, 40):
        ops.varied(torch.ones(rows, 6), "sesame")
    ops.varied(x, "sesame", 40)

def test_compiled():
    f = torch.compile(lambda t: ops.compiled(t, "sesame") + 1, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(f(x), x * 2 + 1)
"""


@pytest.mark.usefixtures("needs_torch")
def test_calls_are_recorded_wherever_they_are_made(smoke, package, checkout):
    (checkout / "test_it.py").write_text(SUITE)
    wheel = package(defining(OPS), requires=["torch"])
    report = smoke(wheel, tests=f"{PYTEST} -n 1", devices=["cpu"], ignore=["smoke-device"])
    assert faults_by_op(report).keys() == {"varied"}, report.findings[0].details.get("log")
    assert {op[5:] for op, state in report.smoke[0].ops.items() if state == "passed"} == {
        *("in_worker", "in_child", "in_thread", "scripted", "compiled")
    }
    gaps = {gap.what: gap.reason for gap in report.unchecked}
    assert "23 more calls of pkg::varied" in gaps
    assert "an address" in gaps["the recorded calls of pkg::handle"]

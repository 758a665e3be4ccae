import json
import shutil

import pytest

from builddoctor.rules.catalogue import all_rules
from fixtures.projects import with_library
from fixtures.toolchain import LINUX


@pytest.fixture
def broken(cc, wheel):
    return wheel(with_library(cc, rpath=["$ORIGIN"]))


def test_the_exit_status_is_the_same_in_every_format(cli, broken, tmp_path):
    names = ["r.json", "r.sarif", "r.xml", "r.md", "r.html", "github=r.log"]
    done = cli("check", "--no-smoke", broken, *(f"--output={name}" for name in names))
    assert (done.returncode, done.stderr) == (1, "")
    assert done.stdout.splitlines()[-1].startswith("FAILED: 1 wheel inspected, not run; 1 error")
    assert "\x1b" not in done.stdout
    for name in names:
        assert "library-unreachable" in (tmp_path / name.rpartition("=")[2]).read_text("utf-8")


def test_fail_on(cc, cli, wheel):
    built = wheel(with_library(cc, rpath=["$ORIGIN/lib", "/build"]))
    statuses = [
        cli("rpath", built, f"--fail-on={level}").returncode for level in ("error", "warning")
    ]
    assert statuses == [0, 1]


def test_a_device_that_was_asked_for_is_not_passed_over(cli, wheel):
    assert cli("check", "--no-smoke", "--device=cpu", wheel({})).returncode == 3


def test_a_family_runs_only_its_own_rules(cli, broken):
    assert [cli(name, broken).returncode for name in ("rpath", "abi", "headers")] == [1, 0, 0]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["check", "absent.whl"], "no such file"),
        (["check", "dist/*.whl"], "nothing matches"),
        (["chek"], "did you mean 'check'"),
        (["explain", "rpath-absolut"], "did you mean 'rpath-absolute'"),
        (["check", ".", "--target", "armv7-linx"], "armv7-linux"),
    ],
)
def test_wrong_usage(cli, arguments, words):
    done = cli(*arguments)
    assert (done.returncode, words in done.stderr) == (2, True)


def test_a_glob_or_a_directory_gives_each_wheel(cli, wheel, broken):
    shutil.copy(wheel({}, name="pure", platform="any", python="py3-none"), broken.parent)
    for path in (broken.parent, broken.parent / "*.whl"):
        report = json.loads(cli("check", "--no-smoke", "--format=json", path).stdout)
        assert (len(report["artifacts"]), len(report["findings"])) == (2, 1)


def test_a_directory_with_nothing_to_check_is_not_a_pass(cli):
    assert cli("check", ".").returncode == 3


def test_long_lists_are_folded(cc, cli, wheel):
    built = wheel({f"pkg/t{n}": cc.program(LINUX, "t", rpath=["/build"]) for n in range(9)})
    assert "and 5 more" in cli("rpath", built).stdout
    assert "pkg/t8" in cli("rpath", "-v", built).stdout


def test_tree_shows_where_a_library_was_sought(cli, broken):
    line = "libcore.so -> UNREACHABLE: is pkg/lib/libcore.so; sought in pkg"
    assert line in cli("tree", broken).stdout


def test_rules_and_explain(cli):
    assert [line.split()[0] for line in cli("rules").stdout.splitlines()] == list(all_rules())
    assert "test_shim" in cli("explain", "library-unreachable").stdout


def test_help_imports_no_parser(cli):
    imported = cli("check", "--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "click" in imported
    assert not any(name in imported for name in ("elftools", "macholib", "builddoctor.binaries"))

import json

import pytest

import builddoctor
from builddoctor import Ignore, UsageError
from fixtures.projects import extension_path, with_library
from fixtures.reading import only, paths, verdicts
from fixtures.toolchain import LINUX

CONFIGURATION = """[tool.builddoctor]
gpu-archs = ["sm_90"]
severity = { rpath-absolute = "error" }

[[tool.builddoctor.ignore]]
rule = "rpath-dead"
path = "pkg/*.so"
reason = "for the Qt build"
"""


@pytest.mark.parametrize("saved", [CONFIGURATION, "\ufeff" + CONFIGURATION.replace("\n", "\r\n")])
def test_a_file_from_windows_reads_the_same(tmp_path, saved):
    (tmp_path / "pyproject.toml").write_bytes(saved.encode())
    options = builddoctor.load_options(tmp_path / "pyproject.toml")
    assert options.gpu_archs == ("sm_90",)
    assert options.ignores == (Ignore("rpath-dead", "for the Qt build", "pkg/*.so"),)


@pytest.mark.parametrize(
    ("right", "wrong", "hint"),
    [
        ("gpu-archs", "gpu_arch", "did you mean 'gpu-archs'"),
        ("rpath-dead", "rpath-ded", "did you mean 'rpath-dead'"),
        ("rpath-absolute", "absolute-rpath", "did you mean 'rpath-absolute'"),
        ('"error"', '"eror"', "did you mean 'error'"),
        ('reason = "for the Qt build"', "", "reason"),
        ('["sm_90"]', "90", "gpu-archs"),
        ("]\n", "\n", "not valid TOML"),
    ],
)
def test_a_mistake_is_wrong_usage_with_the_nearest_name(cli, wheel, tmp_path, right, wrong, hint):
    (tmp_path / "pyproject.toml").write_text(CONFIGURATION.replace(right, wrong, 1))
    done = cli("check", "--no-smoke", wheel({}))
    assert (done.returncode, done.stdout) == (2, "")
    assert hint in done.stderr


def test_an_ignore_takes_only_its_paths_and_a_stale_one_is_reported(cc, wheel, check):
    tool = cc.program(LINUX, "tool", rpath=["/build"])
    built = wheel({"pkg/bin/a": tool, "pkg/test/b": tool})
    ignores = (Ignore("rpath-absolute", "tests", "pkg/test/*"), Ignore("rpath-dead", "gone"))
    report = check(built, ignores=ignores)
    assert paths(only(report, "rpath-absolute")) == ["pkg/bin/a"]
    assert "rpath-dead" in only(report, "stale-ignore").message
    assert [item.reason for item in report.suppressed] == ["tests"]


def test_a_baseline_holds_across_versions_and_pythons_but_not_for_new_faults(
    cc, cli, wheel, tmp_path
):
    files = with_library(cc, rpath=["/ci/run-1"])
    assert cli("check", "--no-smoke", wheel(files), "--write-baseline", "base.json").returncode == 0
    later = with_library(cc, rpath=["/ci/run-2"])
    later[extension_path().replace("311", "312")] = later.pop(extension_path())
    arguments = ["check", "--no-smoke", "--baseline=base.json", "--fail-on=note", "--format=json"]
    assert cli(*arguments, wheel(later, version="2.0", python="cp312-cp312")).returncode == 0
    later["pkg/tool"] = cc.program(LINUX, "tool", rpath=["/ci/run-2"])
    done = cli(*arguments, wheel(later, python="cp312-cp312"))
    (finding,) = json.loads(done.stdout)["findings"]
    assert (done.returncode, finding["locations"]) == (1, [{"path": "pkg/tool", "line": None}])


def test_a_baseline_accepts_fewer_missing_symbols_but_no_others(cc, cli, wheel):
    def status(calls, option):
        built = wheel({extension_path(): cc.extension(LINUX, calls=calls)})
        return cli("exports", built, option, "base.json").returncode

    assert status(["one", "two"], "--write-baseline") == status(["two"], "--baseline") == 0
    assert status(["two", "three"], "--baseline") == 1


def test_the_api_returns_the_commands_report(cc, cli, wheel):
    built = wheel(with_library(cc, rpath=["/build"]))
    report = builddoctor.check(built, smoke=False, ignore=["rpath-absolute"])
    assert verdicts(report) == {"library-unreachable": "error"}
    done = cli("check", "--no-smoke", "--ignore", "rpath-absolute", "--format", "json", built)
    assert (done.stdout, done.returncode) == (
        builddoctor.render(report, "json"),
        report.exit_status,
    )
    with pytest.raises(UsageError, match="no such file"):
        builddoctor.check("absent.whl")


def test_a_second_missing_header_is_new_unless_the_baseline_has_no_items(cli, wheel, tmp_path):
    def status(names, option):
        built = wheel({"pkg/api.h": "".join(f'#include "{name}.h"\n' for name in names)})
        return cli("headers", "--fail-on=note", built, option, "base.json").returncode

    assert status(["one"], "--write-baseline") == status(["one"], "--baseline") == 0
    assert status(["one", "two"], "--baseline") == 1
    stored = json.loads((tmp_path / "base.json").read_bytes())
    stored["findings"][0]["items"] = []
    (tmp_path / "base.json").write_text(json.dumps(stored))
    assert status(["one", "two"], "--baseline") == 0

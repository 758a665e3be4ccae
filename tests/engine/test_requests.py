"""What was asked for happens, or the exit status says that it did not."""

import json
import sys
import tarfile
import zipfile

import pytest

import builddoctor
from fixtures.gpu import embedding, fatbin
from fixtures.projects import extension_path, needing, with_library
from fixtures.reading import on_linux, verdicts
from fixtures.toolchain import LINUX, MACOS, WINDOWS
from fixtures.wheels import make_tree


@pytest.mark.parametrize(
    "words",
    [
        ("headers", "--select", "library-missing"),
        ("check", "--select", "rpath-dead", "--ignore", "rpath-dead"),
        ("abi", "--device", "cuda"),
        ("rpath", "--gpu-arch", "sm_90"),
        ("check", "--no-smoke", "--deep"),
        ("abi", "--gpu-arch", ""),
        ("rpath", "--with", ""),
    ],
)
def test_an_option_without_effect_is_wrong_usage(cli, wheel, words):
    assert cli(*words, wheel({})).returncode == 2


def test_a_gpu_request_concerns_the_wheels_that_could_have_such_code(cc, wheel, check):
    gpu = wheel({"pkg/libk.so": cc.library(LINUX, "k", embedding(fatbin("sm_80", "sm_90")))})
    plain, mac = wheel(with_library(cc)), wheel(with_library(cc, MACOS), platform=MACOS.tag)
    for_cpu = wheel(with_library(cc), version="1.0+cpu")
    cases = [(gpu, mac, for_cpu), (gpu, plain), (mac,)]
    reports = (builddoctor.check(paths, smoke=False, gpu_archs="8.0;9.0") for paths in cases)
    assert [report.exit_status for report in reports] == [0, 3, 3]


def test_strict_requires_what_no_ignore_entry_accepts(cc, wheel, check):
    built = wheel(needing(cc, LINUX, "libcuda.so.1"))
    entries = [builddoctor.Ignore("", "no GPU here", glob, "driver") for glob in ("libcuda*", "x")]
    reports = (check(built, family="rpath", strict=True, ignores=[entry]) for entry in entries)
    assert [report.exit_status for report in reports] == [0, 3]
    assert check(built, family="rpath").exit_status == 0


def test_a_companion_of_an_excluded_version_proves_nothing(wheel, check):
    built = wheel({}, requires=["dep>=2"])
    old, new = (wheel({}, name="dep", version=version) for version in ("1.0", "2.0"))
    assert [check(built, with_paths=x).exit_status for x in ([old], [old, new])] == [3, 0]


def test_archives_are_judged_by_what_they_hold(cc, wheel, check, tmp_path):
    broken = wheel(needing(cc, LINUX, "libgone.so"))
    with zipfile.ZipFile(tmp_path / "artifact.zip", "w") as archive:
        archive.write(broken, broken.name)
    tree = make_tree(tmp_path / "sdk", with_library(cc, rpath=()))
    with tarfile.open(tmp_path / "sdk.tar.gz", "w:gz") as archive:
        archive.add(tree, "sdk")
    assert verdicts(check(tmp_path / "artifact.zip")) == {"library-missing": "error"}
    assert verdicts(check(tmp_path / "sdk.tar.gz")) == {"library-unreachable": "error"}
    with tarfile.open(tmp_path / "escaping.tar", "w") as archive:
        archive.add(tree / extension_path(), "../../outside.so")
    assert check(tmp_path / "escaping.tar").exit_status == 1


def test_every_format_says_what_was_not_run(cc, wheel):
    built = wheel(with_library(cc, WINDOWS, directory="pkg"), platform=WINDOWS.tag)
    report = builddoctor.check(built, strict=True)
    assert report.exit_status == 3
    for name in ("text", "json", "sarif", "junit", "github", "markdown", "html"):
        assert "1 wheel inspected, not run" in builddoctor.render(report, name), name
    (invocation,) = json.loads(builddoctor.render(report, "sarif"))["runs"][0]["invocations"]
    assert (invocation["executionSuccessful"], invocation["exitCode"]) == (True, 3)


def test_markdown_keeps_its_errors_under_githubs_limit():
    def finding(level, text):
        return builddoctor.Finding("r", builddoctor.Severity(level), "a", text, "", (), {}, "")

    report = builddoctor.Report(
        findings=(*[finding("note", "n" * 999)] * 2000, finding("error", "last"))
    )
    text = builddoctor.render(report, "markdown", verbose=True)
    assert (len(text.encode()) < 1 << 20, "last" in text, "left out" in text) == (True,) * 3


def test_a_conda_package_may_take_libraries_from_its_dependencies(cc, check, tmp_path):
    library = cc.library(LINUX, "one", links=[cc.library(LINUX, "two")], rpath=["$ORIGIN"])
    for depends, expected in ((["two >=1"], {}), ([], {"library-missing": "error"})):
        index = json.dumps({"name": "one", "version": "1", "depends": depends})
        tree = make_tree(tmp_path / "one", {"lib/libone.so": library, "info/index.json": index})
        with tarfile.open(tmp_path / "one-1-0.tar.bz2", "w:bz2") as archive:
            archive.add(tree, ".")
        assert verdicts(check(tmp_path / "one-1-0.tar.bz2")) == expected


@on_linux
def test_an_environment_supplies_requirements_where_nothing_is_run(cc, wheel, check, needs_torch):
    built = wheel(needing(cc, LINUX, "libc10.so"), requires=["torch"], python="py3-none")
    assert verdicts(check(built, family="exports")) == {}
    report = check(built, family="exports", python=sys.executable)
    assert verdicts(report) == {"symbol-missing": "error"}

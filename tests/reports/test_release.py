"""The report of many wheels: one table, each cause once, and the rest as counts."""

import dataclasses
import re

import pytest

import builddoctor
from builddoctor.model.findings import SmokeResult
from builddoctor.model.unchecked import Unchecked
from fixtures.projects import extension_path
from fixtures.toolchain import LINUX, LINUX_ARM, MUSL
from fixtures.wheels import make_wheel

PYTHONS = ["cp39", "cp310", "cp311", "cp312", "cp313"]


@pytest.fixture(scope="module")
def release(cc, check, tmp_path_factory):
    """All have a needless search path; those for Arm have a bad one, and one lacks a library."""
    dist, wheels = tmp_path_factory.mktemp("dist"), []
    for target in (LINUX, LINUX_ARM, MUSL):
        for python in PYTHONS:
            rpath = ["$ORIGIN/none", *["/build/lib"] * (target is LINUX_ARM)]
            links = [cc.library(target, "absent")] if (target, python) == (MUSL, "cp312") else []
            files = {"pkg/ext.so": cc.extension(target, rpath=rpath, links=links)}
            wheels.append(make_wheel(dist, files, python=f"{python}-{python}", platform=target.tag))
    return check(*wheels)


def cells(report):
    heading, *rows = builddoctor.render(report, "text").partition("\n\n")[0].splitlines()
    assert heading.split() == ["pkg", "1.0", *PYTHONS]
    return {row.split()[0]: re.split("  +", row)[1:] for row in rows}


def test_the_table_says_how_far_each_wheel_was_tried(release):
    paths = [artifact.path for artifact in release.artifacts]
    runs = (
        SmokeResult(paths[0], "cpu", 1, 0, 0),
        SmokeResult(paths[1], "cpu", 1, 0, 0, emulator="qemu"),
        SmokeResult(paths[2], "cuda:0", 1, 0, 0, ops={"pkg::add": "passed"}),
        SmokeResult(paths[2], "cpu", 0, 0, 1, ops={"pkg::add": "not exercised"}),
    )
    gap = Unchecked(paths[3], "device cuda", "there is none", required=True)
    table = cells(dataclasses.replace(release, smoke=runs, unchecked=(gap,)))
    assert table[LINUX.tag] == ["run", "emulated", "proven on cuda", "incomplete", "inspected"]
    assert table[MUSL.tag] == [*["inspected"] * 3, "FAILED", "inspected"]


def test_a_terminal_ends_with_the_errors(release):
    text = builddoctor.render(release, "text")
    assert re.findall(r"(?m)^  (\w+) [\w-]+$", text) == ["warning", "error"]
    assert f"In 5 wheels: {LINUX_ARM.tag}\n" in text
    assert f"In pkg-1.0-cp312-cp312-{MUSL.tag}.whl\n" in text
    assert "smoke tests in 15 wheels" in text
    assert len(text.splitlines()) < 30


@pytest.mark.parametrize("name", ["text", "markdown", "html"])
def test_a_cause_is_told_once(release, name):
    assert sum(finding.rule == "rpath-absolute" for finding in release.findings) == 5
    assert builddoctor.render(release, name).count("/build/lib") == 1


@pytest.mark.parametrize("name", ["text", "markdown"])
def test_notes_are_counted_unless_they_fail_or_are_asked_for(release, name):
    def is_shown(report, **options):
        return "ORIGIN/none" in builddoctor.render(report, name, **options)

    assert "15 notes: rpath-dead" in builddoctor.render(release, name)
    assert not is_shown(release)
    assert is_shown(release, verbose=True)
    assert is_shown(dataclasses.replace(release, fail_on=builddoctor.Severity.NOTE))


def test_one_cause_in_other_words_loses_none(cc, wheel, check):
    def built(python, rpath):
        files = {"pkg/ext.so": cc.extension(LINUX, rpath=[rpath])}
        return wheel(files, python=f"{python}-{python}")

    text = builddoctor.render(check(built("cp311", "/one"), built("cp312", "/two")), "text")
    assert (text.count("warning rpath-absolute"), "/one" in text, "/two" in text) == (1, True, True)


def test_wheels_that_would_share_a_cell_get_a_row_each(cc, check, tmp_path):
    files = {extension_path(): cc.extension(LINUX)}
    for name in "ab":
        (tmp_path / name).mkdir()
    wheels = [make_wheel(tmp_path / name, files) for name in "ab"]
    rows = builddoctor.render(check(*wheels), "text").splitlines()[1:3]
    assert [row.split() for row in rows] == [[str(path), "inspected"] for path in wheels]

"""No decision depends on builddoctor's own words."""

import dataclasses
import sys

import pytest

import builddoctor
from builddoctor.engine.baseline import Baseline
from fixtures.projects import torch_files
from fixtures.rewording import reworded
from fixtures.toolchain import LINUX

pytestmark = pytest.mark.xdist_group("gallery")


def findings(report):
    return [*report.findings, *(item.finding for item in report.suppressed)]


def sentences(report):
    return {
        *(text for finding in findings(report) for text in (finding.message, finding.fix)),
        *(item.reason for item in report.unchecked),
    }


def decisions(report):
    def identity(f):
        return f.artifact, f.rule, f.severity, f.fingerprint, f.items, repr(f.locations)

    return (
        report.exit_status,
        sorted(map(identity, report.findings)),
        sorted(identity(item.finding) for item in report.suppressed),
        sorted((u.artifact, u.kind, u.subject, u.required) for u in report.unchecked),
        [dataclasses.astuple(result) for result in report.smoke],
    )


@pytest.fixture
def compare(cli, tmp_path):
    """Run each command as it is and reworded. Its report is kept under its name, for the next."""

    def run(commands, directory, env=None):
        directory.mkdir()
        for name, arguments in commands.items():
            done = cli(*arguments, "-o", f"{name}.json", cwd=directory, env=env)
            report = builddoctor.read_report(directory / f"{name}.json")
            assert done.returncode == report.exit_status
            if not env:
                (tmp_path / f"{name}-baseline.json").write_text(
                    Baseline.of(report.findings).to_json()
                )
            yield report

    def compare(**commands):
        plain = list(run(commands, tmp_path / "plain"))
        said = set().union(*map(sentences, plain))
        words = [*said, *(item.what for report in plain for item in report.unchecked)]
        copy = reworded(tmp_path / "copy", "\n".join(words))
        other = list(run(commands, tmp_path / "other", {"PYTHONPATH": str(copy)}))
        assert said & set().union(*map(sentences, other)) == set()
        for before, after in zip(plain, other, strict=True):
            assert decisions(after) == decisions(before)
        return dict(zip(commands, other, strict=True))

    return compare


def test_inspection(compare, inspected):
    check = ["check", "--no-smoke", "--gpu-arch=sm_90", inspected]
    reports = compare(all=check, accepted=[*check, "--baseline=../all-baseline.json"])
    assert len({finding.rule for finding in reports["all"].findings}) > 25
    assert reports["accepted"].findings == ()


def test_smoke_tests(compare, executed):
    smoke = ["smoke", "--device=cpu", "--python", sys.executable, executed]
    reports = compare(all=smoke, accepted=[*smoke, "--baseline=../all-baseline.json"])
    assert reports["all"].exit_status == 1
    assert reports["accepted"].findings == ()


def test_merging(compare, cc, wheel, needs_torch):
    library = cc.library(LINUX, "c10")
    native = wheel({"pkg/ext.so": cc.extension(LINUX, calls=["c10"], links=[library])})
    torch = wheel(torch_files(library), name="torch")
    pure = wheel({"py/__init__.py": "import torch"}, name="py", platform="any", python="py3-none")
    reports = compare(
        alone=["check", "--no-smoke", native],
        supplied=["check", "--no-smoke", native, "--with", torch],
        resolved=["merge", "alone.json", "supplied.json"],
        off=["check", "--no-smoke", "--device=cpu", pure],
        ran=["check", "--device=cpu", pure],
        absent=["check", "--device=cuda:99", pure],
        proven=["merge", "off.json", "ran.json", "--device=cpu"],
        unproven=["merge", "ran.json", "absent.json", "--device=cuda"],
    )
    assert [report.exit_status for report in reports.values()] == [0, 0, 0, 3, 0, 3, 0, 3]
    assert [item.kind for item in reports["resolved"].unchecked] == ["smoke-off"]

"""Damage that no selected rule reports is never a silent pass."""

import tarfile

import builddoctor
from builddoctor.analysis.loading.simulation import Simulation
from builddoctor.model import limits
from builddoctor.model.findings import ArtifactSummary, Report, SmokeResult
from builddoctor.model.unchecked import Omitted, Unchecked
from fixtures.projects import extension_path, torch_files, with_library
from fixtures.toolchain import LINUX


def truncated(path):
    return path.read_bytes()[:300]


def test_a_corrupt_binary_when_its_rule_does_not_run(cc, wheel, check):
    built = wheel({extension_path(): truncated(cc.extension(LINUX))})
    assert check(built, select=("library-missing",)).exit_status == 3
    ignored = check(built, ignore=("binary-corrupt",))
    assert (ignored.exit_status, ignored.unchecked[0].what) == (0, extension_path())


def test_a_corrupt_library_in_a_companion(cc, wheel, check):
    library = cc.library(LINUX, "c10")
    extension = cc.extension(LINUX, calls=["c10"], links=[library])
    built = wheel({extension_path(): extension}, requires=["torch"])
    whole = torch_files(library)
    for files, status in ((whole, 0), (whole | {"torch/lib/libc10.so": truncated(library)}, 3)):
        assert check(built, with_paths=(wheel(files, name="torch"),)).exit_status == status


def test_a_corrupt_library_in_the_old_release(cc, wheel):
    files = with_library(cc)
    old = wheel(files | {"pkg/lib/libcore.so": truncated(files["pkg/lib/libcore.so"])})
    assert builddoctor.diff(old, wheel(files)).exit_status == 3


def test_an_unknown_platform_is_listed(cc, wheel, check):
    report = check(wheel(with_library(cc), platform="freebsd_14_amd64"))
    assert "freebsd_14_amd64" in report.unchecked[0].what


def test_a_cpu_run_does_not_stand_in_for_smoke_tests_that_were_asked_for():
    artifacts = (ArtifactSummary("a.whl", "0" * 64),)
    ran = Report(artifacts, smoke=(SmokeResult("a.whl", "cpu", 1, 0, 0),))
    failed_to = Report(
        artifacts,
        unchecked=(Unchecked("a.whl", "smoke tests", "no torch", True, Omitted.SMOKE_UNFIT),),
    )
    assert builddoctor.merge([ran, failed_to]).exit_status == 3
    assert builddoctor.merge([ran, failed_to], ["cpu"]).exit_status == 0


def test_a_source_too_large_to_read_is_listed_in_an_sdist(check, tmp_path):
    header = tmp_path / "big.h"
    header.write_bytes(b" " * (limits.TEXT_BYTES + 1))
    with tarfile.open(tmp_path / "pkg-1.0.tar.gz", "w:gz", compresslevel=1) as tar:
        tar.add(header, "pkg-1.0/big.h")
    report = check(tmp_path / "pkg-1.0.tar.gz")
    assert report.exit_status == 3
    assert (Omitted.UNREADABLE, "pkg-1.0/big.h") in [(u.kind, u.subject) for u in report.unchecked]


def test_a_fault_in_the_loader_model_loses_no_other_finding(cc, wheel, check, monkeypatch):
    monkeypatch.delenv("BUILDDOCTOR_DEBUG")
    monkeypatch.setattr(Simulation, "__init__", lambda *_: 1 / 0)
    incomplete = wheel({"a.py": ""}, name="other", tamper=lambda members: members.pop("a.py"))
    report = check(wheel(with_library(cc)), incomplete)
    assert [finding.rule for finding in report.findings] == ["record-mismatch"]
    assert any(item.kind is Omitted.RULE and item.required for item in report.unchecked)

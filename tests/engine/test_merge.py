import json
import shutil

import pytest

from builddoctor.engine.merge import applies, merge
from builddoctor.model.findings import ArtifactSummary
from fixtures.projects import torch_files
from fixtures.toolchain import LINUX


@pytest.fixture
def runner(cli, tmp_path):
    """Really smoke a copy of a wheel. A GPU runner is played by renaming the device."""

    def run(name, built, device="cpu"):
        (tmp_path / name).mkdir()
        report = tmp_path / f"{name}.json"
        assert cli("check", shutil.copy(built, tmp_path / name), "-o", report).returncode == 0
        report.write_text(report.read_text().replace('"device": "cpu"', f'"device": "{device}"'))
        return report

    return run


def test_each_build_must_be_proven_on_each_device(cli, wheel, runner, tmp_path):
    built, rebuilt = (
        wheel({"pkg/__init__.py": f"build = {n}"}, platform="any", python="py3-none")
        for n in (1, 2)
    )
    cpu, gpu, other = (
        runner("cpu", built),
        runner("gpu", built, "cuda:0"),
        runner("other", rebuilt, "cuda:0"),
    )
    (tmp_path / "pyproject.toml").write_text('[tool.builddoctor]\ndevices = ["cpu", "cuda"]')

    whole = cli("merge", cpu, gpu, "--format", "json")
    assert (whole.returncode, len(json.loads(whole.stdout)["artifacts"])) == (0, 1)
    one_missing = cli("merge", cpu)
    assert (one_missing.returncode, "smoke tests on cuda" in one_missing.stdout) == (3, True)
    mixed = cli("merge", cpu, other)
    assert (mixed.returncode, "different builds" in " ".join(mixed.stdout.split())) == (3, True)
    assert cli("merge", cpu, "--device", "cpu").returncode == 0


def test_a_failure_on_any_machine_fails_once(cli, wheel, tmp_path):
    built = wheel({"pkg/a.py": ""}, tamper=lambda members: members.pop("pkg/a.py"))
    cli("check", "--no-smoke", built, "-o", "a.json", "-o", "b.json")
    done = cli("merge", "*.json", "--device", "cpu")
    assert (done.returncode, done.stdout.count("record-mismatch")) == (1, 1)


def test_what_one_machine_resolved_is_no_longer_unchecked(cc, wheel, check):
    library = cc.library(LINUX, "c10")
    ext = cc.extension(LINUX, calls=["c10"], links=[library])
    built, torch = wheel({"pkg/ext.so": ext}), wheel(torch_files(library), name="torch")
    merged = merge([check(built), check(built, with_paths=(torch,))])
    assert [gap.what for gap in merged.unchecked] == ["smoke tests"]
    assert merged.artifacts[0].symbols_checked == {"torch": 1}


@pytest.mark.parametrize("text", ["", "[]", '{"schema": 1}', '{"schema": 99}'])
def test_what_is_not_a_report_is_wrong_usage(cli, tmp_path, text):
    (tmp_path / "r.json").write_text(text)
    done = cli("merge", "r.json")
    assert (done.returncode, "r.json" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("facts", "devices"),
    [
        ({"platforms": ("macosx_14_0_arm64",)}, "cpu mps"),
        ({"platforms": ("win_amd64",), "gpu_code": {"a": ("sm_90",)}}, "cpu cuda"),
        ({"platforms": ("linux_x86_64",), "version": "1.0+rocm6.4"}, "cpu rocm"),
        ({"platforms": ("linux_x86_64",), "version": "1.0+cpu"}, "cpu"),
        ({"platforms": ("any",)}, "cpu cuda rocm mps"),
    ],
)
def test_which_devices_apply(facts, devices):
    wheel = ArtifactSummary("a.whl", **facts)
    assert [
        name for name in ("cpu", "cuda", "rocm", "mps") if applies(name, wheel)
    ] == devices.split()

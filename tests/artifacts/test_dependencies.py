"""--with-deps, through the real pip, from a directory of wheels."""

import pytest

from fixtures.projects import extension_path, torch_files
from fixtures.reading import verdicts
from fixtures.toolchain import LINUX, MACOS
from fixtures.wheels import make_wheel


@pytest.fixture
def index(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "index"))
    monkeypatch.setenv("BUILDDOCTOR_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "index").mkdir()
    return tmp_path / "index"


def test_each_end_of_the_range_is_fetched_for_the_wheels_platform(cc, wheel, check, index):
    libraries = {
        version: cc.library(MACOS, "torch_cpu", f"EXPORT int {name}(void) {{ return 1; }}")
        for version, name in (("2.2.0", "none"), ("2.3.0", "used"), ("2.4.0", "renamed"))
    }
    for version, library in libraries.items():
        make_wheel(index, torch_files(library), name="torch", version=version, platform=MACOS.tag)
    make_wheel(index, {}, name="torch", version="2.5.0")
    ext = cc.extension(MACOS, calls=["used"], links=[libraries["2.3.0"]])
    requires = [
        "torch>=2.3; sys_platform == 'darwin'",
        "torch==2.2.0; sys_platform == 'linux'",
        "absent",
    ]
    built = wheel({extension_path(MACOS): ext}, platform=MACOS.tag, requires=requires)
    assert check(built, with_deps="lowest").exit_status == 0
    (finding,) = check(built, with_deps="newest").findings
    assert (finding.rule, "torch-2.4.0" in finding.message) == ("symbol-missing", True)


def test_extras_are_followed_to_the_wheel_that_has_the_library(cc, wheel, check, index, tmp_path):
    runtime = cc.build(LINUX, "libcudart.so.13", "EXPORT int cudaMalloc(void) { return 1; }")
    extras = ["nvidia-cuda-runtime; extra == 'cudart'", "nvidia-cublas; extra == 'cudart'"]
    make_wheel(index, {}, name="cuda_toolkit", requires=extras)
    make_wheel(index, {"nvidia/lib/libcudart.so.13": runtime}, name="nvidia_cuda_runtime")
    ext = cc.extension(
        LINUX, calls=["cudaMalloc"], links=[runtime], rpath=["$ORIGIN/../nvidia/lib"]
    )
    report = check(
        wheel({extension_path(): ext}, requires=["cuda-toolkit[cudart]"]), with_deps="newest"
    )
    assert (verdicts(report), report.exit_status) == ({}, 0)
    assert report.artifacts[0].symbols_checked == {"nvidia-cuda-runtime": 1}
    assert len(list((tmp_path / "cache").rglob("*.whl"))) == 2


def test_a_failed_download_is_incomplete_with_its_cause(cc, wheel, check, index):
    ext = cc.extension(LINUX, links=[cc.library(LINUX, "c10")])
    report = check(wheel({extension_path(): ext}, requires=["torch==0.0.1"]), with_deps="newest")
    assert report.exit_status == 3
    assert "download failed" in report.unchecked[0].reason

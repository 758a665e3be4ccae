import shutil
import subprocess

import pytest

from builddoctor import UsageError
from fixtures.gpu import bundle, embedding, fatbin
from fixtures.projects import needing, torch_files, torch_library
from fixtures.reading import only, paths, verdicts
from fixtures.toolchain import LINUX, WINDOWS


def library(cc, code, target=LINUX):
    return cc.library(target, "kernels", embedding(code))


@pytest.mark.parametrize(
    ("built", "runs_on", "fails_on"),
    [
        ("sm_80", "sm_80 sm_86 8.9", "sm_75 sm_90"),
        ("sm_86", "sm_89", "sm_80"),
        ("sm_87", "sm_87", "sm_89"),
        ("sm_101", "sm_101 sm_110", "sm_103"),
        ("sm_100", "sm_103", "sm_101"),
        ("compute_80", "sm_80 sm_120", "sm_75"),
        ("sm_90a", "sm_90 sm_90a", "sm_100"),
        ("compute_90a", "sm_90", "sm_100"),
        ("sm_100a", "sm_100", "sm_103"),
        ("sm_100f", "sm_100 sm_103", "sm_101 sm_120"),
        ("compute_100f", "sm_103", "sm_120"),
        ("gfx942", "gfx942 gfx942:xnack+", "gfx90a gfx950"),
        ("gfx90a:xnack-", "gfx90a gfx90a:xnack-", "gfx90a:xnack+"),
        ("gfx11-generic", "gfx1100 gfx1151", "gfx1030 gfx1200"),
        ("gfx9-4-generic", "gfx942 gfx950", "gfx90a"),
    ],
)
def test_the_vendors_compatibility_rules(cc, wheel, check, built, runs_on, fails_on):
    code = bundle(built) if built.startswith("gfx") else fatbin(built)
    archs = (*runs_on.split(), *fails_on.split())
    report = check(wheel({"pkg/libkernels.so": library(cc, code)}), gpu_archs=archs)
    assert report.artifacts[0].gpu_code == {"pkg/libkernels.so": (built,)}
    assert {finding.details["target"] for finding in report.findings} == set(fails_on.split())
    assert verdicts(report) == {"gpu-arch-missing": "error"}


@pytest.mark.parametrize("target", [LINUX, WINDOWS])
@pytest.mark.parametrize("version", [None, 2, 3])
def test_bundles_plain_and_compressed(cc, check, target, version):
    path = library(cc, bundle("gfx90a", "gfx942", compressed_as=version), target)
    assert check(path).artifacts[0].gpu_code == {path.name: ("gfx90a", "gfx942")}


def test_what_nvcc_really_writes(check, tmp_path):
    nvcc = shutil.which("nvcc") or pytest.skip("needs nvcc")
    (tmp_path / "k.cu").write_text("__global__ void k(int *x) { *x = 1; }")
    codes = ["arch=compute_80,code=[sm_80,compute_80]", "arch=compute_90a,code=sm_90a"]
    command = [nvcc, "-shared", "-Xcompiler=-fPIC", "-cudart=none", "k.cu", "-o", "libk.so"]
    subprocess.run([*command, *(f"-gencode={code}" for code in codes)], cwd=tmp_path, check=True)
    listed = check(tmp_path / "libk.so").artifacts[0].gpu_code
    assert listed == {"libk.so": ("sm_80", "sm_90a", "compute_80")}


def test_one_alternative_build_is_enough_but_every_other_library_counts(cc, wheel, check):
    old = library(cc, fatbin("sm_70"))
    new = library(cc, fatbin("sm_90"))
    files = {"pkg/libx_cuda118.so": old, "pkg/libx_cuda130.so": new}
    files["pkg/libx_rocm64.so"] = library(cc, bundle("gfx942"))
    assert verdicts(check(wheel(files), gpu_archs=("sm_70", "sm_90", "gfx942"))) == {}
    report = check(wheel(files | {"pkg/libattention.so": old}), gpu_archs=("sm_90",))
    assert paths(only(report, "gpu-arch-missing")) == ["pkg/libattention.so"]


def test_a_misspelt_architecture_is_wrong_usage(wheel, check):
    with pytest.raises(UsageError, match="hopper"):
        check(wheel({}), gpu_archs=("hopper",))


@pytest.mark.parametrize(
    ("runtime", "line", "matches"),
    [
        ("libcudart.so.12", "cuda: Optional[str] = '13.0'", False),
        ("libcudart.so.13", "cuda: Optional[str] = '13.0'", True),
        ("libamdhip64.so.6", "cuda = None\nhip = '7.1.25'", False),
        ("libamdhip64.so.7", "cuda = None\nhip = '7.1.25'", True),
        ("libcudart.so.12", "hip = '7.1.25'", False),
    ],
)
def test_the_runtime_must_be_torchs(cc, wheel, check, runtime, line, matches):
    torch = wheel(torch_files(torch_library(cc, LINUX, ""), line), name="torch")
    report = check(wheel(needing(cc, LINUX, runtime), requires=["torch"]), with_paths=(torch,))
    assert ("gpu-runtime-mismatch" in verdicts(report)) != matches


@pytest.mark.parametrize(("built", "expected"), [("sm_80", "warning"), ("compute_80", None)])
def test_a_jetson_takes_other_sass_only_with_a_recent_driver(cc, wheel, check, built, expected):
    report = check(wheel({"pkg/libkernels.so": library(cc, fatbin(built))}), gpu_archs=["sm_87"])
    assert verdicts(report).get("gpu-arch-missing") == expected

import shutil
import subprocess

import pytest

from builddoctor import UsageError
from fixtures.gpu import bundle, embedding, fatbin, metal_library, sycl_archive
from fixtures.projects import calling_cuda, needing, torch_files, torch_library
from fixtures.reading import only, paths, verdicts
from fixtures.toolchain import LINUX, MACOS, WINDOWS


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
    failures = [finding for finding in report.findings if finding.severity != "note"]
    assert {finding.details["target"] for finding in failures} == set(fails_on.split())
    assert {(x.rule, x.severity) for x in failures} == {("gpu-arch-missing", "error")}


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


def test_a_kernel_that_lacks_a_gpu_of_its_neighbours(cc, check):
    def verdict(*kernels):
        path = library(cc, b"".join(fatbin(*archs.split()) for archs in kernels))
        return verdicts(check(path, gpu_archs=("sm_80", "sm_90")))

    assert verdict("sm_80 sm_90", "sm_80") == {"gpu-arch-missing": "warning"}
    assert verdict("sm_80 sm_90", "sm_80 sm_90") == {}
    # These are meant for one GPU, or for the newer ones.
    assert verdict("sm_80 sm_90", "sm_90a", "sm_90") == {}


def test_nvcc_s_kernel_with_a_gap_is_named(check, tmp_path):
    nvcc = shutil.which("nvcc") or pytest.skip("needs nvcc")
    for name, archs in (("scale", (80, 90)), ("shift", (80,))):
        (tmp_path / f"{name}.cu").write_text(f"__global__ void {name}(int *x) {{ *x = 1; }}")
        codes = (f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in archs)
        command = [nvcc, "-c", "-Xcompiler=-fPIC", f"{name}.cu", *codes]
        subprocess.run(command, cwd=tmp_path, check=True)
    subprocess.run(["cc", "-shared", "scale.o", "shift.o", "-olibk.so"], cwd=tmp_path, check=True)
    finding = only(check(tmp_path / "libk.so", gpu_archs=("sm_90",)), "gpu-arch-missing")
    assert "shift" in finding.message
    assert "scale" not in finding.message


def test_ptx_needs_a_driver_as_new_as_its_toolkit(cc, check):
    path = library(cc, fatbin("sm_75", "compute_75", ptx=(8, 7)))
    note = only(check(path, gpu_archs=("sm_89",)), "gpu-driver")
    assert (note.severity, "12.8" in note.message) == ("note", True)
    assert verdicts(check(path, gpu_archs=("sm_89",), cuda_driver="535")) == {"gpu-driver": "error"}
    assert verdicts(check(path, gpu_archs=("sm_89",), cuda_driver="570")) == {}
    assert verdicts(check(path, gpu_archs=("sm_75",), cuda_driver="535")) == {}
    with pytest.raises(UsageError, match="newest"):
        check(path, cuda_driver="newest")


def test_a_runtime_needs_a_driver_of_its_major_version(cc, wheel, check):
    path = wheel(calling_cuda(cc, 13))
    assert verdicts(check(path, cuda_driver="12.4")) == {"gpu-driver": "error"}
    assert verdicts(check(path, cuda_driver="13.0")) == {}


def test_sycl_images(cc, check):
    path = library(cc, sycl_archive("12.60.7", "20.1.0"))
    assert verdicts(check(path, gpu_archs=("pvc", "bmg"))) == {}
    assert verdicts(check(path, gpu_archs=("dg2",))) == {"gpu-arch-missing": "error"}
    portable = library(cc, b"\x03\x02\x23\x07" + bytes(16))
    assert verdicts(check(portable, gpu_archs=("dg2",))) == {"gpu-driver": "note"}
    unknown = check(library(cc, b"a format of the future"), gpu_archs=("pvc",))
    assert (verdicts(unknown), unknown.exit_status) == ({}, 3)


def test_metal_libraries(wheel, check):
    def verdict(data):
        return verdicts(check(wheel({"pkg/ops.metallib": data}, platform=MACOS.tag)))

    assert verdict(metal_library(11)) == {}
    assert verdict(metal_library(15)) == {"platform-too-new": "warning"}
    assert verdict(metal_library(11, size=4096)) == {"binary-corrupt": "error"}

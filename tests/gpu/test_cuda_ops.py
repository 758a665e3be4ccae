"""Real CUDA kernels, sound and faulty, on a real GPU."""

import shutil
import subprocess
import sys

import pytest

import builddoctor
from fixtures.cuda.extension import CudaExtension

pytestmark = pytest.mark.gpu
CAPABILITY = "import torch; print(*torch.cuda.get_device_capability(), sep='')"
PLANTED = {
    "any_pointer": "claims every backend",
    "left_on_host": "output 0 is on cuda, not cpu",
    "losing_last_row": "device-side assert triggered",
    "missing_image": "no kernel image",
    "no_blocks": "CUDA error: invalid",
    "overrunning": "illegal memory access",
    "unfinished": "leaves 12 of the 24 elements",
    "wrong_factor": "disagrees with cpu",
}


@pytest.fixture(scope="module")
def capability(needs_torch):
    done = subprocess.run([sys.executable, "-c", CAPABILITY], capture_output=True, text=True)
    return int(done.stdout or 0)


@pytest.fixture(scope="module")
def extension(capability, tmp_path_factory):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    return CudaExtension(tmp_path_factory.mktemp("cuda"), capability or 90)


@pytest.fixture(scope="module")
def smoke(capability, extension):
    if not capability:
        pytest.skip("needs a CUDA GPU")

    def run(*, recorded=True, **build):
        examples = [extension.examples()] * recorded
        wheel = extension.wheel(**build)
        return builddoctor.check(wheel, family="smoke", python=sys.executable, examples=examples)

    return run


def errors(report):
    found = {}
    for finding in (item for item in report.findings if item.severity == "error"):
        found.setdefault(finding.details["op"].removeprefix("planted::"), []).append(finding)
    return found


def on_gpu(report):
    return next(result for result in report.smoke if result.device == "cuda:0")


def test_inspection_lists_the_code_that_nvcc_wrote(extension, capability):
    report = builddoctor.check(extension.wheel(faulty=False), family="abi")
    (archs,) = report.artifacts[0].gpu_code.values()
    assert f"sm_{capability or 90}" in archs


def test_each_fault_is_put_down_to_its_own_op(smoke, tmp_path, extension):
    found = errors(smoke(faulty=True))
    assert found.keys() == PLANTED.keys()
    for name, words in PLANTED.items():
        assert any(words in finding.message for finding in found[name]), name
    shutil.unpack_archive(extension.wheel(faulty=True), tmp_path, "zip")
    for name in ("no_blocks", "missing_image", "left_on_host"):
        command = [sys.executable, "-c", found[name][0].details["reproducer"]]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert "CUDA error" in done.stderr or "AssertionError" in done.stderr, name


@pytest.mark.parametrize("recorded", [True, False])
def test_sound_ops_are_proven_though_random_atomic_or_asserting(smoke, recorded):
    report = smoke(faulty=False, recorded=recorded)
    assert errors(report) == {}
    assert {op for op, state in on_gpu(report).ops.items() if state != "passed"} <= {
        "planted::compact"
    }


def test_a_launch_that_fails_in_a_static_runtime_proves_nothing(smoke):
    report = smoke(faulty=True, cudart="static")
    assert on_gpu(report).ops["planted::missing_image"] == "not exercised"

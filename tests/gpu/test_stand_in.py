"""The CUDA path on a stand-in runtime. No GPU code runs, so this says nothing of hardware."""

import pytest

import builddoctor
from builddoctor.model.findings import ExitStatus
from fixtures import standin
from fixtures.smoke.projects import host_wheel
from fixtures.smoke.python_ops import defining, faults_by_op

pytestmark = pytest.mark.standin
SOUND = """
import standin
unary("twice", lambda x: x * 2, "CPU CUDA", fake=dense, backward=lambda g, x: g * 2)
"""
OPS = """
def failing(function, error, when):
    def kernel(x):
        out = x * 2
        if x.is_cuda and when(x):
            function(error)
        return out
    return kernel

BOTH = "CPU CUDA"
unary("no_blocks", failing(standin.fail_launch, standin.NO_BLOCKS, lambda x: not x.numel()), BOTH)
unary("no_code", failing(standin.fail_launch, standin.NO_CODE, lambda x: True), BOTH)
unary("overrun", failing(standin.fail_kernel, standin.BAD_ADDRESS, lambda x: len(x) > 1024), BOTH)
unary("asserting", failing(standin.fail_kernel, standin.ASSERTION, lambda x: not len(x)), "CUDA")
unary("wrong", lambda x: x * (3 if x.is_cuda else 2), BOTH)
unary("left_on_host", lambda x: (x * 2).cpu(), BOTH, fake=dense)
unary("dropout", lambda x: torch.rand(x.shape, device=x.device) > 0.1, BOTH)
unary("cpu_only", lambda x: 1 / 0 if x.is_cuda else x * 2, BOTH)
unary("captured", lambda x: x + 1, "CUDA")
"""
EXAMPLE = """
import os, pkg, torch
x = torch.arange(24.0).view(4, 6)
for name in "twice no_blocks no_code overrun wrong left_on_host dropout cpu_only".split():
    getattr(torch.ops.pkg, name)(x)
on_gpu = x.cuda()
torch.ops.pkg.asserting(on_gpu)
os.environ["FAKE_CAPTURE"] = "1"
torch.ops.pkg.captured(on_gpu)
"""
FAULTS = {
    "no_blocks": "invalid configuration argument",
    "no_code": "no kernel image",
    "overrun": "illegal memory access",
    "wrong": "disagrees with cpu",
    "left_on_host": "output 0 is on cuda, not cpu",
}


@pytest.fixture(scope="module")
def smoke(tmp_path_factory, needs_torch):
    if not standin.real_runtime():
        pytest.skip("needs torch for CUDA")
    python = standin.build(tmp_path_factory.mktemp("standin"))

    def run(source, **options):
        wheel = host_wheel(tmp_path_factory.mktemp("wheel"), defining(source))
        return builddoctor.check(wheel, family="smoke", python=python, devices=["cuda"], **options)

    return run


@pytest.fixture(scope="module")
def report(smoke, tmp_path_factory):
    (script := tmp_path_factory.mktemp("example") / "example.py").write_text(EXAMPLE)
    return smoke(SOUND + OPS, examples=[script], ignore=["smoke-device"])


def test_each_fault_is_put_down_to_its_own_op(report):
    found = faults_by_op(report)
    assert found.keys() == FAULTS.keys()
    assert [op for op, words in FAULTS.items() if words not in found[op][0].message] == []


def test_sound_ops_are_proven_though_random_or_asserting(report):
    (result,) = report.smoke
    assert set(result.coverage["pkg::twice"].values()) == {"passed"}
    assert result.ops["pkg::dropout"] == result.ops["pkg::asserting"] == "passed"


def test_a_kernel_that_refuses_what_was_recorded_is_exit_3(report):
    assert [gap.subject for gap in report.unchecked if gap.required] == ["pkg::cpu_only"]


def test_a_second_gpu_gets_every_case(smoke, monkeypatch):
    monkeypatch.setenv("FAKE_GPUS", "2")
    report = smoke(SOUND)
    first, second = report.smoke
    assert (report.findings, first.passed, first.refused) == ((), second.passed, second.refused)
    assert not [gap for gap in report.unchecked if "DLPack" in gap.what or "GPUs" in gap.what]


def test_a_full_gpu_is_not_proven(smoke, monkeypatch):
    monkeypatch.setenv("FAKE_GPU_IS_FULL", "1")
    report = smoke(SOUND)
    assert report.exit_status is ExitStatus.INCOMPLETE
    assert builddoctor.merge([report], "cuda").exit_status is ExitStatus.INCOMPLETE


def test_a_broken_cudnn_is_named(smoke, monkeypatch):
    monkeypatch.setenv("FAKE_BROKEN_KERNEL", "convolution")
    report = smoke(SOUND)
    assert report.findings == ()
    assert any("conv2d on cuda:0" in x.what and "an engine" in x.reason for x in report.unchecked)

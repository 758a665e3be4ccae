"""Gradients, fake kernels and sizes: each fault beside the sound ops that look like it."""

import os
import subprocess
import sys
import zipfile

import pytest

from fixtures.smoke.projects import host_wheel
from fixtures.smoke.python_ops import defining, faults_by_op

pytestmark = [pytest.mark.usefixtures("needs_torch"), pytest.mark.xdist_group("variations")]
OPS = """
def raising(error):
    def function(*_):
        raise error
    return function

def first_alone(g):
    # What a kernel reads of an expanded gradient, if the memory after it holds zeros.
    return g if any(g.stride()) else torch.eye(1, g.numel()).view(g.shape).to(g) * g

unary("square", torch.square, backward=lambda g, x: 2 * g * x)
unary("halved", torch.square, backward=lambda g, x: g * x)
unary("relu", torch.relu, backward=lambda g, x: g * (x > 0))
unary("leaking", torch.relu, backward=lambda g, x: g)
unary("rounding", torch.round, backward=lambda g, x: g)
unary("staircase", lambda x: x + x.round(), backward=lambda g, x: 2 * g)
unary("reversing", torch.clone, backward=lambda g, x: -g)
unary("peak", lambda x: x.amax(0), backward=lambda g, x: g * (x == x.amax(0)))
unary("trough", lambda x: x.amax(0), backward=lambda g, x: g * (x == x.amin(0)))
unary("noisy", lambda x: x * torch.rand(x.shape), backward=lambda g, x: g * 0)
unary("broken", torch.sin, backward=raising(KeyError("table")))
unary("stub", torch.sin, backward=raising(NotImplementedError("forward only")))
unary("summed", lambda x: x * 2, backward=lambda g, x: first_alone(g) * 2)
op("frozen(Tensor x, Tensor w) -> Tensor", backward=lambda g, x, w: (g * w, None))(torch.mul)

unary("faked", torch.sin, fake=dense)
unary("selecting", lambda x: x[x > 0],
      fake=lambda x: x.new_empty(torch.library.get_ctx().new_dynamic_size()))
unary("layout", torch.sin, fake=torch.empty_like)
unary("concrete", torch.sin, fake=lambda x: dense(x) if type(x.shape[0]) is int else 1 / 0)
op("meta_only(Tensor x) -> Tensor")(lambda x: x.contiguous().sin())
library.impl("meta_only", lambda x: dense(x) if type(x.shape[0]) is int else 1 / 0, "Meta")
library.define("pinned(Tensor x) -> Tensor", tags=[torch.Tag.needs_contiguous_strides])
library.impl("pinned", lambda x: x.contiguous().sin(), "CPU")
torch.library.register_fake("pkg::pinned", torch.empty_like, lib=library)

def by_fours(x):
    out, done = torch.zeros_like(x), x.numel() // 4 * 4
    out.view(-1)[:done] = x.view(-1)[:done]
    return out

def first_rows(x):
    out = torch.empty_like(x)
    out[:1024] = x[:1024].cumsum(0)
    return out

unary("remainder", by_fours)
unary("scan", first_rows)
unary("inverse", lambda x: torch.linalg.pinv(x, rtol=1e-12))
unary("centring", lambda x: x - x.mean(0))
unary("flipping", lambda x: x.flip(0))
unary("scaling", lambda x: x / x.abs().max())
op("segments(Tensor x, Tensor ends) -> Tensor")(
    lambda x, ends: os.abort() if int(ends[-1]) != len(x) else x.contiguous().sin()
)
op("counted(Tensor x, int rows) -> Tensor")(
    lambda x, rows: os.abort() if rows != len(x) else x.contiguous().sin()
)
"""
EXAMPLE = """
import pkg, torch
x = torch.arange(24.0).mul(1.3).sin().mul(3).reshape(4, 6)
extra = {"frozen": [x + 1], "segments": [torch.tensor([1, 4])], "counted": [4]}
for name in torch._C._dispatch_get_all_op_names():
    if name.startswith("pkg::"):
        getattr(torch.ops.pkg, name[5:])(x, *extra.get(name[5:], []))
"""
FAULTS = {
    "halved": ("smoke-gradient", "error", "where finite differences give"),
    "leaking": ("smoke-gradient", "error", "where finite differences give 0"),
    "trough": ("smoke-gradient", "error", "has a wrong backward"),
    "noisy": ("smoke-gradient", "error", "has a wrong backward"),
    "broken": ("smoke-gradient", "error", "raises KeyError"),
    "stub": ("smoke-gradient", "error", "raises NotImplementedError"),
    "summed": ("smoke-gradient", "error", "ignores the strides of its output's gradient"),
    "layout": ("smoke-compile", "error", "on transposed input"),
    "concrete": ("smoke-compile", "error", "raises with dynamic sizes"),
    "meta_only": ("smoke-compile", "warning", "raises with dynamic sizes"),
    "remainder": ("smoke-wrong-result", "error", "is wrong when its input has shape [7, 6]"),
    "scan": ("smoke-wrong-result", "error", "uninitialised when its input has shape [1031, 6]"),
}
RUN_EACH = """
import sys
for code in sys.argv[1:]:
    try:
        exec(code, {})
    except Exception as error:
        print(type(error).__name__)
"""


@pytest.fixture(scope="module")
def wheel_of_ops(tmp_path_factory):
    return host_wheel(tmp_path_factory.mktemp("variations"), defining(OPS))


@pytest.fixture(scope="module")
def report(smoke, wheel_of_ops):
    script = wheel_of_ops.with_name("example.py")
    script.write_text(EXAMPLE)
    return smoke(wheel_of_ops, examples=[script], devices=["cpu"], ignore=["smoke-device"])


@pytest.mark.parametrize("op", FAULTS)
def test_a_fault_is_found(report, op):
    (finding,) = faults_by_op(report)[op]
    assert (finding.rule, finding.severity) == FAULTS[op][:2]
    assert FAULTS[op][2] in finding.message


def test_the_ops_that_only_look_faulty_are_not_accused(report):
    assert faults_by_op(report).keys() == FAULTS.keys()


@pytest.mark.parametrize(
    ("op", "backward", "fake"),
    [
        ("square", "passed", "none"),
        ("relu", "passed", "none"),
        ("peak", "passed", "none"),
        ("frozen", "passed", "none"),
        ("halved", "failed", "none"),
        ("rounding", "ran", "none"),
        ("staircase", "ran", "none"),
        ("reversing", "ran", "none"),
        ("faked", "none", "passed"),
        ("selecting", "none", "passed"),
        ("pinned", "none", "passed"),
        ("layout", "none", "failed"),
    ],
)
def test_coverage_says_what_was_proven_of_each_op(report, op, backward, fake):
    parts = report.smoke[0].coverage[f"pkg::{op}"]
    assert parts == {"forward": "passed", "backward": backward, "fake": fake}


def test_a_backward_that_cannot_be_compared_is_named(report):
    assert any("the backward of pkg::rounding" in gap.what for gap in report.unchecked)


def test_each_reproducer_shows_its_fault(report, wheel_of_ops, tmp_path):
    with zipfile.ZipFile(wheel_of_ops) as archive:
        archive.extractall(tmp_path)
    found = faults_by_op(report)
    command = [
        sys.executable,
        "-c",
        RUN_EACH,
        *(found[op][0].details["reproducer"] for op in FAULTS),
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    raised = dict(zip(FAULTS, done.stdout.split(), strict=True))
    others = {"broken": "KeyError", "stub": "NotImplementedError"}
    others |= dict.fromkeys(("concrete", "meta_only"), "ZeroDivisionError")
    assert raised == dict.fromkeys(FAULTS, "AssertionError") | others


def test_deep_compiles_ops_and_goes_past_32_bit_indices(smoke, package, tmp_path):
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 12 << 30:
        pytest.skip("needs 12 GiB of memory")
    source = """
def wrapping(x):
    assert x.dtype == torch.uint8
    out = x.contiguous().clone()
    out.view(-1)[1 << 31 :] = 0
    return out

op("wrapping(Tensor x) -> Tensor")(wrapping)
op("stale(Tensor(a!) x) -> ()", fake=lambda x: None)(lambda x: x.add_(1) is None or None)
op("tracing(Tensor x, Tensor i) -> Tensor", fake=dense)(lambda x, i: x.contiguous().sin())
library.impl("tracing", lambda x, i: 1 / 0, "Functionalize")
"""
    (script := tmp_path / "example.py").write_text(
        "import pkg, torch\ntorch.ops.pkg.wrapping(torch.arange(1, 25).view(4, 6).byte())\n"
        "torch.ops.pkg.stale(torch.ones(1))\ntorch.ops.pkg.tracing(torch.ones(1), torch.tensor(0))"
    )
    options = {"examples": [script], "devices": ["cpu"], "ignore": ["smoke-device"]}
    found = faults_by_op(smoke(package(defining(source)), deep=True, **options))
    assert found.keys() == {"wrapping", "tracing"}
    assert "is wrong past 2^31 elements" in found["wrapping"][0].message
    assert "fails under torch.compile" in found["tracing"][0].message

"""Ops defined in Python, for behaviour that needs torch but no compiler."""

import json
import sys

import pytest

from builddoctor.model.findings import ExitStatus, Severity
from builddoctor.model.options import Expectations
from fixtures.reading import only
from fixtures.smoke.projects import BACKEND, host_wheel
from fixtures.smoke.python_ops import PRELUDE, defining

pytestmark = [pytest.mark.usefixtures("needs_torch"), pytest.mark.xdist_group("python-ops")]
OPS = """
import dependency

library.define("bare(Tensor x) -> Tensor")
op("noise(Tensor x) -> Tensor")(lambda x: x + torch.rand_like(x.float()))
op("own_noise(Tensor x) -> Tensor")(lambda x: torch.tensor([n > 127 for n in os.urandom(64)]))
op("refusing(Tensor x) -> Tensor", "CompositeExplicitAutograd")(lambda x: x.cpu() + 1)
op("in_place(Tensor(a!) x) -> Tensor(a!)")(lambda x: x.add_(x))
op("view(Tensor(a) x) -> Tensor(a)")(lambda x: x.as_strided([2], [1]))
op("implicit(Tensor x, int count) -> Tensor", "CompositeImplicitAutograd")(
    lambda x, count: x.view(3, 7).mul_(count)
)
op("single(Tensor x) -> Tensor")(lambda x: x.contiguous().view(torch.float32).flatten()[
    : x.numel()].view(x.shape).to(x.dtype).clone())

@op("save(Tensor x, str path) -> ()")
def _(x, path):
    with open(path, "a") as file:
        file.write("called")

@op("hanging(Tensor x) -> Tensor")
def _(x):
    while not x.numel():
        time.sleep(1)
    return x.clone()
"""
EXAMPLES = """
import sys, torch, pkg
torch.ops.pkg.implicit(torch.ones(21), count=2)
torch.ops.pkg.save(torch.ones(1), sys.argv[0] + ".log")
try:
    torch.ops.pkg.implicit(torch.ones(2), 2)
except RuntimeError:
    pass
raise ValueError("the script's own fault")
"""
SHARDING = """
from torch.distributed.tensor import Partial, Replicate, Shard
from torch.distributed.tensor._ops.single_dim_strategy import (
    _ShardingPlaceholder as S, register_single_dim_strategy,
)
from torch.distributed.tensor.experimental import register_sharding

op("product(Tensor a, Tensor b) -> (Tensor, Tensor)")(lambda a, b: (a @ b, a.new_zeros(0)))
op("square(Tensor x) -> Tensor")(lambda x: x * x)

@register_sharding(torch.ops.pkg.product.default)
def _(a, b):
    return [([Partial(), Shard(0)], [Shard(1), Shard(0)]),
            ([Partial(), Replicate()], [Partial(), Replicate()])]

@register_single_dim_strategy(torch.ops.pkg.square.default)
def _(op, args, kwargs):
    return [[S(0), S(0)], [Partial(), Partial()]]
"""


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    path = tmp_path_factory.mktemp("python-ops") / "examples.py"
    path.write_text(EXAMPLES)
    return path


@pytest.fixture(scope="module")
def report(smoke, script):
    theirs = defining('library.define("theirs(Tensor x) -> Tensor")', "dependency")
    dependency = host_wheel(script.parent, theirs, name="dependency")
    wheel = host_wheel(script.parent, defining(OPS), requires=["torch", "dependency"])
    expect = Expectations(ops=("pkg::no*", "pkg::view", "pkg::lost_*", "dependency::theirs"))
    options = {"family": None, "expect": expect, "case_timeout": 4}
    return smoke(wheel, with_paths=(dependency,), examples=(script,), **options)


def about(report, op):
    return [finding for finding in report.findings if finding.details.get("op") == f"pkg::{op}"]


@pytest.mark.parametrize("op", ["noise", "own_noise", "refusing", "in_place", "view"])
def test_sound_but_unusual_ops_pass(report, op):
    assert about(report, op) == []
    assert report.smoke[0].ops[f"pkg::{op}"] == "passed"


def test_only_the_wheels_own_ops_are_listed(report):
    assert {op.partition("::")[0] for op in report.smoke[0].ops} == {"pkg"}


def test_expected_ops_must_be_the_wheels_own(report):
    assert only(report, "expected-missing").details["ops"] == ["pkg::lost_*", "dependency::theirs"]


def test_a_hang_is_timed_out_and_the_run_goes_on(report):
    (finding,) = about(report, "hanging")
    assert finding.rule == "smoke-crash"
    assert "gives no answer in 4 seconds with empty input" in finding.message


def test_an_op_without_any_kernel_is_a_warning_unless_a_target_is_named(report):
    (finding,) = about(report, "bare")
    assert (finding.rule, finding.severity) == ("smoke-missing-kernel", Severity.WARNING)


def test_a_kernel_that_misreads_another_dtype_is_found(report):
    (finding,) = about(report, "single")
    assert "in float64 disagrees with float32" in finding.message


def test_a_composite_op_is_recorded_before_it_is_decomposed(report):
    (finding,) = about(report, "implicit")
    assert (finding.rule, finding.severity) == ("smoke-undeclared-mutation", Severity.ERROR)


def test_a_call_with_a_path_is_not_replayed(report, script):
    assert script.with_name("examples.py.log").read_text() == "called"
    assert report.smoke[0].ops["pkg::save"] == "not exercised"


def test_a_failing_example_script_is_never_a_pass(report):
    (finding,) = [item for item in report.findings if item.rule == "smoke-tests"]
    assert finding.details["log"].endswith("ValueError: the script's own fault")


def test_a_call_that_kills_the_example_script_is_replayed(smoke, package, tmp_path):
    source = 'op("f(Tensor x) -> Tensor")(lambda x: os.abort() if len(x) == 9 else x + 1)'
    (tmp_path / "e.py").write_text("import pkg, torch; torch.ops.pkg.f(torch.ones(9))")
    report = smoke(package(defining(source)), examples=(tmp_path / "e.py",), devices=("cpu",))
    finding, script = report.findings
    assert (finding.rule, finding.severity) == ("smoke-crash", Severity.ERROR)
    assert "crashes against the installed wheel (SIGABRT)" in script.message
    assert "torch.full([9], 1.0" in finding.details["reproducer"]


def test_each_kind_of_sharding_rule_is_read_and_empty_outputs_are_skipped(smoke, package):
    report = smoke(package(defining(SHARDING)), devices=("cpu",))
    (finding,) = report.findings
    assert (finding.details["op"], finding.details["rule"]) == ("pkg::square", "P(sum) -> P(sum)")
    assert not [gap for gap in report.unchecked if "pkg::" in gap.what]


def test_a_wheel_that_breaks_one_of_torchs_kernels_is_blamed_for_that_alone(smoke, package):
    source = """
aten = torch.library.Library("aten", "IMPL")
aten.impl("special_i1", lambda x: x.clone(), "CPU")
"""
    (finding,) = smoke(package(defining(source)), devices=("cpu",)).findings
    assert finding.rule == "smoke-device"
    assert "i0 and i1 on cpu is wrong: output 1" in finding.message


def test_autograd_and_fake_kernels_do_not_stand_in_for_a_real_one(smoke, package):
    source = """
@torch.library.custom_op("pkg::on_cpu", mutates_args=(), device_types="cpu")
def on_cpu(x: torch.Tensor) -> torch.Tensor:
    return x + 1

op("fake_only(Tensor x) -> Tensor", "Meta")(lambda x: x.clone())
"""
    report = smoke(package(defining(source)), devices=("cpu",), target_devices=("toy",))
    assert [finding.message.partition(",")[0] for finding in report.findings] == [
        "pkg::fake_only has no kernel at all",
        "pkg::on_cpu has no kernel for toy",
    ]


def test_an_absent_device_is_exit_3_even_under_check(cli, package):
    wheel = package({"pkg/__init__.py": "import torch"})
    done = cli("check", wheel, "--python", sys.executable, "--device", "nil", "--format", "json")
    report = json.loads(done.stdout)
    assert done.returncode == ExitStatus.INCOMPLETE
    assert report["smoke"] == []
    assert any(gap["what"] == "device nil" for gap in report["unchecked"])


def test_every_one_of_many_crashes_is_found_under_its_own_op(smoke, package):
    source = """
for number in range(8):
    op(f"f{number}(Tensor x) -> Tensor")(
        lambda x, dies=number != 6: os.abort() if dies and not x.numel() else x.clone()
    )
"""
    report = smoke(package(defining(source)), devices=("cpu",))
    (folded,) = report.findings
    assert folded.message.startswith("7 ops crash with empty input")
    crashed = [finding.details["op"] for finding in folded.parts]
    assert crashed == [f"pkg::f{number}" for number in (0, 1, 2, 3, 4, 5, 7)]
    assert report.smoke[0].ops["pkg::f6"] == "passed"


def test_a_crash_that_needs_an_earlier_case_is_not_blamed_on_the_later(smoke, package):
    source = """
damage = []
op("a(Tensor x) -> Tensor")(lambda x: (damage.append(1), x.clone())[1])
op("b(Tensor x) -> Tensor")(lambda x: os.abort() if damage and not x.numel() else x.clone())
"""
    report = smoke(package(defining(source)), devices=("cpu",))
    assert report.findings == ()
    assert "a crash that does not repeat" in [gap.what for gap in report.unchecked]


def test_a_python_number_is_compared_like_a_tensor(smoke, package):
    source = (
        PRELUDE.format(namespace="pkg")
        + """
op("sound(Tensor x) -> float")(lambda x: float(x.flatten()[:3].double().sum()))
op("striding(Tensor x) -> float")(
    lambda x: float(x.as_strided([min(x.numel(), 3)], [1]).double().sum())
)
"""
    )
    ops = smoke(package({"pkg/__init__.py": source})).smoke[0].ops
    assert (ops["pkg::sound"], ops["pkg::striding"]) == ("passed", "warning")


def test_a_backend_without_a_kernel_is_not_proven(smoke, package):
    files = {
        "toy/__init__.py": "import torch\n" + BACKEND,
        "toy-1.0.dist-info/entry_points.txt": "[torch.backends]\ntoy = toy:autoload\n",
    }
    report = smoke(package(files, name="toy"), devices=("toy",))
    assert report.exit_status is ExitStatus.INCOMPLETE
    assert all(result.passed == 0 for result in report.smoke)

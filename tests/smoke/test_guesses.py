"""Input that is guessed: how it is found, and how little an invalid guess may accuse."""

import json

import pytest

from builddoctor.engine.baseline import Baseline
from builddoctor.model.findings import ExitStatus
from builddoctor.model.options import Ignore
from builddoctor.reports import text
from builddoctor.rules.fingerprints import fingerprint
from fixtures.smoke.projects import host_wheel
from fixtures.smoke.python_ops import defining, faults_by_op

pytestmark = [pytest.mark.usefixtures("needs_torch"), pytest.mark.xdist_group("guesses")]
OPS = """
def require(condition, message):
    if not condition:
        raise RuntimeError(message)

@op("told(Tensor points, Tensor kinds, str mode) -> Tensor")
def _(points, kinds, mode):
    require(points.dim() == 3, f"points must be 3-D, got {points.dim()}")
    require(points.shape[2] == 7, "points must have 7 channels")
    require(kinds.dtype == torch.int16, f"expected kinds of type Short but found {kinds.dtype}")
    require(mode == "cubic", "mode must be 'cubic'")
    return points.contiguous() * 2

def rank_three(x):
    require(x.dim() == 3, "x must have 3 dimensions")
    return dense(x)

unary("fragile", torch.sin, fake=lambda x: os.abort())
unary("trusting", torch.sin, fake=rank_three)

MAGIC = torch.tensor([137, 80, 78, 71], dtype=torch.uint8)
op("encode_blob(Tensor image) -> Tensor")(lambda image: MAGIC.clone())
op("decode_blob(Tensor data) -> Tensor")(
    lambda data: require(torch.equal(data.contiguous(), MAGIC), "corrupt") or torch.ones(2)
)
op("pool_backward(Tensor grad, int secret) -> Tensor")(
    lambda grad, secret: require(secret == 8191, "no") or grad.contiguous() * 2
)
unary("pool", lambda x: x * 2, backward=lambda g, x: torch.ops.pkg.pool_backward(g, 8191))

@op("overreading(Tensor x) -> Tensor")
def _(x):
    return x.contiguous().as_strided([x.numel() + 1], [1]).clone()

@op("scatter(Tensor x, int total) -> Tensor")
def _(x, total):
    return torch.empty(100 + total)

unary("hollow", lambda x: torch.cat([x.flatten(), torch.empty(3)]))

def raw(x, *_):
    return x.as_strided([x.numel()], [1]).clone()

op("plain(Tensor x) -> Tensor")(raw)
op("gather(Tensor x, Tensor indices) -> Tensor")(raw)
op("spread(Tensor x, Tensor offsets) -> Tensor")(raw)
op("secret(Tensor x, str word) -> Tensor")(lambda x, word: require(word == "x", "no") or x + 1)
op("mask(Tensor x) -> Tensor")(lambda x: x.contiguous() > 0)
library.impl("mask", dense, "Meta")

if torch.cuda.is_available() and False:
    library.define("rare(Tensor x) -> Tensor")
library.impl("rare", torch.clone, "CUDA")
library.impl("plain_2d", torch.clone, "CUDA")
library.impl("plian", torch.clone, "XPU")
"""


@pytest.fixture(scope="module")
def run(smoke, tmp_path_factory):
    wheel = host_wheel(tmp_path_factory.mktemp("guesses"), defining(OPS))
    return lambda **options: smoke(wheel, ignore=["smoke-device"], **options)


@pytest.fixture(scope="module")
def report(run):
    return run()


@pytest.mark.parametrize("op", ["told", "trusting", "decode_blob", "pool_backward"])
def test_input_comes_from_refusals_fake_kernels_and_other_ops(report, op):
    assert report.smoke[0].ops[f"pkg::{op}"] == "passed"


def test_what_an_invalid_guess_causes_is_no_wrong_result(report):
    found = faults_by_op(report)
    assert {"overreading", "scatter"}.isdisjoint(found)
    assert report.smoke[0].ops["pkg::overreading"] == "not exercised"
    assert "uninitialised" in found["hollow"][0].message


def test_a_fake_kernel_that_crashes_does_not_cost_the_op_its_guess(report):
    assert report.smoke[0].coverage["pkg::fragile"]["forward"] == "passed"
    assert "smoke-compile" in {item.rule for item in faults_by_op(report)["fragile"]}


def test_unconfirmed_findings_are_folded_and_a_confirmed_one_stands_alone(report):
    wrong = [item for item in report.findings if item.rule == "smoke-wrong-result"]
    (folded,), (alone,) = ([x for x in wrong if bool(x.parts) is side] for side in (True, False))
    assert alone.details["op"] == "pkg::plain"
    assert folded.details["ops"] == ["pkg::gather", "pkg::hollow", "pkg::spread"]
    assert "torch.ops.pkg.gather(" not in text.render(report)
    assert "torch.ops.pkg.gather(" in text.render(report, verbose=True)


def test_a_kernel_without_an_op_is_misspelt_only_if_nothing_else_explains_it(report):
    strays = {x.details["registered_as"]: x for x in report.findings if "kernels" in x.details}
    assert {name: item.severity for name, item in strays.items()} == {
        "pkg::plain_2d": "warning",
        "pkg::plian": "error",
    }
    assert any("not on this machine" in x.reason for x in report.unchecked if "rare" in x.what)


def test_ignore_entries_and_baselines_accept_one_op_at_a_time(report, run, tmp_path):
    document = json.loads(Baseline.of(report.findings).to_json())
    entries = {item["items"][0]: item for item in document["findings"] if item["items"]}
    # The first release knew this fault under another rule.
    released = {**entries["pkg::mask"], "rule": "smoke-wrong-result", "items": []}
    released["fingerprint"] = fingerprint("smoke-wrong-result", "pkg", "pkg::mask meta")
    document["findings"] = [entries["pkg::spread strides"], released]
    (baseline := tmp_path / "baseline.json").write_text(json.dumps(document))
    ignores = [Ignore("smoke-wrong-result", "known", op=op) for op in ("pkg::gath*", "absent")]
    ignores.append(Ignore("", "needs a password", check="op", op="secret"))
    later = run(baseline=baseline, ignores=ignores, strict=True)
    assert {item.finding.details["op"] for item in later.suppressed} == {
        *("pkg::gather", "pkg::spread", "pkg::mask")
    }
    assert {"plain", "hollow"} <= faults_by_op(later).keys()
    assert [x.message for x in later.findings if x.rule == "stale-ignore"] == [
        "the ignore entry for smoke-wrong-result in absent matches no finding"
    ]


def test_torchs_own_kernels_do_not_prove_a_device_for_the_wheel(smoke, package, host):
    module = host.build(
        "bound.so",
        """#include <Python.h>
static PyObject *nothing(PyObject *self, PyObject *unused) { Py_RETURN_NONE; }
static PyMethodDef methods[] = {{"forward", nothing, METH_NOARGS}, {NULL}};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "bound", NULL, -1, methods};
PyMODINIT_FUNC PyInit_bound(void) { return PyModule_Create(&definition); }""",
    )
    source = 'from . import bound\nop("shy(Tensor x) -> Tensor")(lambda x: 1 / 0)'
    report = smoke(package({**defining(source), "pkg/bound.so": module}), devices=["cpu"])
    (result,) = report.smoke
    assert result.passed_in_torch > 40
    assert not result.is_proven
    assert report.exit_status is ExitStatus.INCOMPLETE
    assert "2 passed, 0 failed" in text.render(report)
    assert [x.what for x in report.unchecked if x.kind == "functions"] == [
        "1 native function (pkg.bound.forward)"
    ]

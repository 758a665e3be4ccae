"""A compiled extension with one planted fault for each rule, on cpu, meta and a toy device."""

import os
import subprocess
import sys
import zipfile

import pytest

from builddoctor.model.findings import ExitStatus, Severity

pytestmark = pytest.mark.xdist_group("compiled-torch")
PLANTED = {
    ("smoke-crash", "planted::aborting"): "(SIGABRT) with bfloat16 input",
    ("smoke-compile", "planted::bad_strides"): "on transposed input: output 0 has strides [1, 2]",
    ("smoke-gradient", "planted::bad_backward"): "where finite differences give",
    ("smoke-wrong-result", "planted::one_block"): "is wrong when its input has shape [7001, 10]",
    ("smoke-dispatch-claim", "planted::claiming"): "(CompositeExplicitAutograd), but on meta",
    ("smoke-missing-kernel", "planted::misspelt"): "registered for planted::mispelt",
    ("smoke-out-argument", "planted::twice.out"): "writes past the end of `out`",
    ("smoke-out-argument", "planted::accumulating.out"): "does not overwrite `out`",
    ("smoke-sharding-rule", "planted::row_min"): "S(1) -> (P(min), P(min)): in (P(min), P(min) <-",
    ("smoke-undeclared-mutation", "planted::mutating"): "changes `x`",
    ("smoke-wrong-result", "planted::bad_device"): "on toy:0 disagrees with cpu: output 1",
    ("smoke-compile", "planted::bad_meta"): "output 1 has dtype int32, not int64",
    ("smoke-wrong-result", "planted::ignoring_strides"): "when `x` is transposed",
    ("smoke-wrong-result", "planted::unfinished"): "leaves 1 of the 20 elements",
}
# Runs each script given, and prints whether it raised.
RUN_EACH = """
import sys
for code in sys.argv[1:]:
    try:
        exec(code, {})
    except (AssertionError, RuntimeError) as error:
        print("raised")
    else:
        print("passed")
"""


def by_op(report):
    unfolded = (part for finding in report.findings for part in finding.parts or [finding])
    return {(finding.rule, finding.details["op"]): finding for finding in unfolded}


def on(report, device):
    return next(result for result in report.smoke if result.device == device)


def run_with(wheels, directory, *arguments):
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(directory)
    variables = os.environ | {"PYTHONPATH": str(directory)}
    command = [sys.executable, "-c", *arguments]
    return subprocess.run(command, env=variables, cwd=directory, capture_output=True, text=True)


@pytest.fixture(scope="module")
def toy(projects):
    return projects.backend(faulty=False)


@pytest.fixture(scope="module")
def recorded(smoke, projects, toy):
    wheel = projects.extension(faulty=True)
    return smoke(wheel, with_paths=(toy,), examples=(projects.examples(),))


@pytest.fixture(scope="module")
def guessed(smoke, projects):
    return smoke(projects.extension(faulty=True, sharding=False))


@pytest.mark.parametrize(("fault", "words"), PLANTED.items(), ids=[op for _, op in PLANTED])
def test_a_planted_fault_is_an_error_under_its_op(recorded, fault, words):
    finding = by_op(recorded)[fault]
    assert words in finding.message
    assert finding.severity is Severity.ERROR
    member = "sharding.py" if "sharding" in finding.rule else "libkernels.so"
    assert [location.path for location in finding.locations] == [f"planted/{member}"]


def test_nothing_else_is_found(recorded):
    assert sorted((item.rule, item.details["op"]) for item in recorded.findings) == sorted(PLANTED)


def test_the_table_shows_each_op_on_each_device(recorded):
    assert [result.device for result in recorded.smoke] == ["cpu", "meta", "toy:0"]
    rows = {op: [result.ops[op] for result in recorded.smoke] for op in on(recorded, "cpu").ops}
    assert rows["planted::row_min"] == ["failed", "passed", "passed"]
    assert rows["planted::bad_device"] == ["passed", "no kernel", "failed"]
    assert rows["planted::picky"] == ["passed", "no kernel", "no kernel"]
    assert all(op.startswith("planted::") for op in rows)


def test_the_repaired_twin_passes(smoke, projects, toy):
    wheel = projects.extension(faulty=False)
    report = smoke(wheel, with_paths=(toy,), examples=(projects.examples(),))
    assert report.findings == ()
    assert report.exit_status is ExitStatus.PASSED
    assert all(result.passed and not result.failed for result in report.smoke)
    assert set(on(report, "cpu").ops.values()) == {"passed"}


def test_guessed_input_finds_the_same_faults_but_only_facts_are_errors(guessed):
    expected = {key for key in PLANTED if key[1] not in ("planted::bad_device", "planted::row_min")}
    assert set(by_op(guessed)) == expected
    errors = {item.rule for item in guessed.findings if item.severity is Severity.ERROR}
    assert errors == {"smoke-compile", "smoke-dispatch-claim", "smoke-missing-kernel"}
    assert on(guessed, "cpu").ops["planted::aborting"] == "warning"
    assert (on(guessed, "cpu").failed, on(guessed, "meta").failed) == (2, 1)


def test_an_op_that_refuses_every_guess_is_not_exercised(guessed):
    assert on(guessed, "cpu").ops["planted::picky"] == "not exercised"
    gap = next(gap for gap in guessed.unchecked if "planted::picky" in gap.what)
    assert "expected two rows of ten" in gap.what
    assert "--examples" in gap.reason


def test_reproducers_fail_on_the_faulty_wheel_and_pass_on_its_twin(
    recorded, projects, toy, tmp_path
):
    scripts = {item.rule + item.message: item.details["reproducer"] for item in recorded.findings}
    crash = scripts.pop(next(key for key in scripts if key.startswith("smoke-crash")))
    # A sharding reproducer acts out the rule, which the twin drops rather than corrects.
    sharding = scripts.pop(next(key for key in scripts if key.startswith("smoke-sharding")))
    claim = scripts.pop(next(key for key in scripts if key.startswith("smoke-dispatch")))
    faulty = (projects.extension(faulty=True), toy)
    done = run_with(faulty, tmp_path / "a", RUN_EACH, *scripts.values(), sharding, claim)
    assert done.stdout.split() == ["raised"] * (len(scripts) + 2), done.stderr
    assert run_with(faulty, tmp_path / "b", crash).returncode < 0
    repaired = (projects.extension(faulty=False), toy)
    done = run_with(repaired, tmp_path / "c", RUN_EACH, *scripts.values())
    assert done.stdout.split() == ["passed"] * len(scripts), done.stderr


def test_a_target_without_kernels_is_found_though_the_device_is_absent(smoke, projects):
    wheel = projects.extension(faulty=False, sharding=False)
    report = smoke(wheel, target_devices=("cpu", "xpu", "mps"), devices=("cpu",))
    (finding,) = report.findings
    assert (finding.rule, finding.severity) == ("smoke-missing-kernel", Severity.ERROR)
    assert "no kernel for xpu" in finding.message
    assert "planted::twice" in finding.details["ops"]
    assert on(report, "cpu").failed == 0


def test_a_backend_is_blamed_for_its_kernels_but_not_for_torchs(smoke, projects):
    report = smoke(projects.backend(faulty=True))
    index, second_output = report.findings
    assert {index.rule, second_output.rule} == {"smoke-device"}
    assert "index out of range on toy:0 crashes the process (SIGABRT)" in index.message
    assert "min and max with indices on toy:0 is wrong: output 1" in second_output.message
    assert (on(report, "cpu").failed, on(report, "toy:0").failed) == (0, 2)


def test_a_sound_backend_is_proven_by_name_and_an_absent_index_is_not(smoke, toy):
    report = smoke(toy, devices=("toy:0", "toy:1"))
    (result,) = report.smoke
    assert (result.device, result.hardware, result.failed) == ("toy:0", "Toy in host memory", 0)
    assert result.passed > 40
    assert [gap.what for gap in report.unchecked if gap.required] == ["device toy:1"]
    assert report.exit_status is ExitStatus.INCOMPLETE


def test_a_faulty_backend_is_not_blamed_on_an_extension(smoke, projects):
    wheel = projects.extension(faulty=False, sharding=False)
    report = smoke(wheel, with_paths=(projects.backend(faulty=True),), select=("smoke-device",))
    assert report.findings == ()
    assert any("min and max with indices on toy:0" in gap.what for gap in report.unchecked)


def test_deep_adds_compilation_and_opinfo_samples(smoke, projects):
    pytest.importorskip("expecttest")
    report = smoke(projects.backend(faulty=True), deep=True, devices=("cpu", "toy"))
    sampled = [item for item in report.findings if "OpInfo" in item.message]
    assert [item.details["case"].split()[0] for item in sampled] == ["min.reduction_with_dim"]
    assert on(report, "toy:0").passed > 500
    assert not [gap for gap in report.unchecked if "torch.compile on cpu" in gap.what]
    assert "OpInfo samples on cpu" in [gap.what for gap in report.unchecked]


def test_devices_lists_a_renamed_backend(cli, toy, tmp_path):
    with zipfile.ZipFile(toy) as archive:
        archive.extractall(tmp_path / "site")
    path = os.pathsep.join([str(tmp_path / "site"), *sys.path])
    done = cli("devices", "--python", sys.executable, env={"PYTHONPATH": path})
    rows = {line.split()[0]: line for line in done.stdout.splitlines()[3:] if line}
    assert {"cpu", "meta", "toy:0"} <= set(rows)
    assert "Toy in host memory" in rows["toy:0"]
    assert "GiB" in rows["cpu"]

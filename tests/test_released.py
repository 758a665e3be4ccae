"""Programs written against the last release, and files stored with it, keep working."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import jsonschema
import pytest

import builddoctor
from fixtures import interface

pytestmark = pytest.mark.xdist_group("gallery")

RELEASED = Path(__file__).with_name("released")
INTERFACE = json.loads((RELEASED / "interface.json").read_bytes())
REPORTS = ["inspected.json", "executed.json", "absent-device.json", "merged.json"]
OPTIONS = {
    "inspected": {"smoke": False, "gpu_archs": ["sm_90"]},
    "executed": {"family": "smoke", "devices": ["cpu"], "python": sys.executable},
}
# That release only warned of these, though neither wheel works.
NOW_ERRORS = {
    "inspected": {("installable", "library-missing")},
    "executed": {("crashing", "smoke-import")},
}


def identities(findings):
    return {(Path(f.artifact).name.partition("-")[0], f.rule, f.fingerprint) for f in findings}


def holds(now, then):
    """Whether one JSON value has all that another had. Objects may gain keys."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


@pytest.mark.parametrize("part", [interface.commands, interface.rules])
def test_no_command_option_or_rule_is_lost(part):
    now = part()
    lost = {name: set(then) - set(now[name]) for name, then in INTERFACE[part.__name__].items()}
    assert not any(lost.values())


def test_the_api_only_grows_at_the_end():
    now = interface.api()
    starts = {name: now[name][: len(parts)] for name, parts in INTERFACE["api"].items()}
    assert starts == INTERFACE["api"]


def test_the_configuration_means_the_same():
    assert holds(interface.configured(), INTERFACE["configured"])


@pytest.mark.parametrize("name", REPORTS)
def test_a_report_opens_whole(name, cli):
    stored = json.loads((RELEASED / name).read_bytes())
    again = json.loads(builddoctor.render(builddoctor.read_report(RELEASED / name), "json"))
    del stored["tool"]
    assert holds(again, stored)
    jsonschema.validate(again, json.loads(cli("schema").stdout))


def test_merging_released_reports_gives_what_it_gave():
    executed, absent, merged = (builddoctor.read_report(RELEASED / name) for name in REPORTS[1:])
    again = builddoctor.merge([executed], ["cuda"])
    # It now also says that these reports ran no static rule.
    assert (
        replace(again, unchecked=tuple(x for x in again.unchecked if x.kind != "family")) == merged
    )
    on_gpu = builddoctor.Report(
        executed.artifacts, smoke=[type(s)(s.artifact, "cuda:0", 1, 0, 0) for s in executed.smoke]
    )
    for report, what in ((absent, "device cuda"), (merged, "smoke tests on cuda")):
        ops = report.artifacts[-1 if report is absent else 5].path
        assert (ops, what) in [(gap.artifact, gap.what) for gap in report.unchecked]
        settled = builddoctor.merge([report, on_gpu])
        assert (ops, what) not in [(gap.artifact, gap.what) for gap in settled.unchecked]


@pytest.mark.parametrize("name", OPTIONS)
def test_fingerprints_hold_and_the_baseline_accepts_what_it_accepted(name, request):
    baseline = RELEASED / f"{name}-baseline.json"
    report = builddoctor.check(request.getfixturevalue(name), baseline=baseline, **OPTIONS[name])
    assert {(item[0], item[1]) for item in identities(report.findings)} == NOW_ERRORS[name]
    assert all(finding.severity == "error" for finding in report.findings)
    then = builddoctor.read_report(RELEASED / f"{name}.json").findings
    assert identities([*report.findings, *(x.finding for x in report.suppressed)]) == identities(
        then
    )

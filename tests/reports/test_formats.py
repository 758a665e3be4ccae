"""Each format, read back by a parser that is not ours, with hostile text in every field."""

import dataclasses
import json
import re

import html5lib
import jsonschema
import junitparser
import pytest
import sarif_pydantic
from markdown_it import MarkdownIt

import builddoctor
from builddoctor.model.findings import SmokeResult
from builddoctor.model.unchecked import Unchecked
from builddoctor.reports.formats import MODULES
from fixtures.projects import with_library
from fixtures.toolchain import LINUX
from fixtures.wheels import make_wheel

HOSTILE = "pkg/<script>alert(1)</script> [a](http:x) `|` **b** %0A,&amp; {0}\x1b[31m\n::error::x.so"
VISIBLE = HOSTILE.replace("\x1b", "\\x1b").replace("\n", "\\n")


@pytest.fixture(scope="module")
def report(cc, check, tmp_path_factory):
    files = with_library(cc, rpath=["/build/<b>"])
    files[HOSTILE] = cc.library(LINUX, "odd", links=[cc.build(LINUX, "<img src=x>.so", "")])
    found = check(make_wheel(tmp_path_factory.mktemp("dist"), files))
    label = found.artifacts[0].path
    code = {"reproducer": "```\n</pre><script>\n::error::x"}
    return dataclasses.replace(
        found,
        findings=(*found.findings, dataclasses.replace(found.findings[0], details=code)),
        smoke=(SmokeResult(label, "cuda:0", 4, 0, 1, HOSTILE, {HOSTILE: "passed"}),),
        unchecked=(Unchecked(label, HOSTILE, HOSTILE, required=True),),
    )


@pytest.mark.parametrize("name", MODULES)
def test_no_format_lets_an_artifact_control_a_terminal_or_a_runner(report, name):
    text = builddoctor.render(report, name)
    assert "\x1b" not in text
    assert name in ("markdown", "html", "junit") or not re.search(r"(?m)^\s*::error::x", text)


def test_json_fits_its_schema_and_reads_back_whole(report, cli, tmp_path):
    text = builddoctor.render(report, "json")
    jsonschema.validate(json.loads(text), json.loads(cli("schema").stdout))
    (tmp_path / "report.json").write_text(text)
    assert builddoctor.render(builddoctor.read_report(tmp_path / "report.json"), "json") == text


def test_sarif_has_all_that_github_requires(report):
    (run,) = sarif_pydantic.Sarif.model_validate_json(builddoctor.render(report, "sarif")).runs
    assert len(run.results) == len(report.findings)
    for rule in run.tool.driver.rules:
        assert rule.short_description.text
        assert rule.help.text
        assert 0 < len(rule.full_description.text) <= 1024
    for result in run.results:
        assert run.tool.driver.rules[result.rule_index].id == result.rule_id
        assert result.partial_fingerprints["primaryLocationLineHash"]
        place = result.locations[0].physical_location
        assert re.fullmatch(r"[\w/.%~-]+", place.artifact_location.uri)
        assert (place.region.start_line, place.region.end_column) == (1, 1)


def test_junit_fails_what_the_verdict_fails(report):
    (suite,) = junitparser.JUnitXml.fromstring(builddoctor.render(report, "junit").encode())
    assert (suite.failures, suite.errors) == (sum(map(report.fails, report.findings)), 1)
    assert len({case.name for case in suite}) == suite.tests
    assert any(VISIBLE in (result.text or "") for case in suite for result in case.result)


def test_github_has_one_command_for_each_finding_and_gap(report):
    *commands, _ = builddoctor.render(report, "github").splitlines()
    assert len(commands) == len(report.findings) + len(report.unchecked)
    for line in commands:
        _, properties, message = line.split("::", 2)
        assert re.fullmatch(r"(error|warning|notice) (\w+=[^,:]*,?)+", properties)
        assert not re.search("%(?!25|0A|0D)", message)


def elements(page):
    return list(html5lib.HTMLParser(strict=True, namespaceHTMLElements=False).parse(page).iter())


def test_markdown_keeps_text_as_text(report):
    body = MarkdownIt("commonmark").enable("table").render(builddoctor.render(report, "markdown"))
    found = elements(f"<!doctype html><title>x</title>{body}")
    assert not {element.tag for element in found} & {"script", "img", "a", "b"}
    assert VISIBLE in [element.text for element in found if element.tag == "td"]
    assert VISIBLE in [element.text for element in found if element.tag == "li"]


def test_html_is_valid_self_contained_and_marks_broken_edges(report):
    found = elements(builddoctor.render(report, "html"))
    assert not {element.tag for element in found} & {"script", "img", "a", "link"}
    assert VISIBLE in [element.text for element in found if element.tag == "code"]
    edges = [element.get("class") for element in found if element.tag.endswith("}path")]
    assert edges == ["broken", "broken"]
    assert "cuda:0" in [element.text for element in found if element.tag == "th"]

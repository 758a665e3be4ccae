"""The JSON report, written and read back. `report.schema.json` describes it."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from builddoctor.model.errors import UsageError
from builddoctor.model.findings import (
    ArtifactSummary,
    Finding,
    Link,
    Location,
    Report,
    RuleSummary,
    Severity,
    SmokeResult,
    Suppressed,
    Unchecked,
)
from builddoctor.model.version import __version__
from builddoctor.reports.wording import VERDICTS

SCHEMA_VERSION = 1
T = TypeVar("T")
# The JSON type of each field, by how its annotation starts.
JSON_TYPES = {"str": str, "int": int, "bool": bool, "tuple": tuple, "Mapping": dict}


def render(report: Report) -> str:
    document = {
        "schema": SCHEMA_VERSION,
        "tool": {"name": "builddoctor", "version": __version__},
        "verdict": VERDICTS[report.exit_status].lower(),
        **vars(report),
    }
    return json.dumps(document, indent=2, default=_plain) + "\n"


def _plain(value: Any) -> Any:
    if isinstance(value, Location) and value.excerpt is None:
        return {"path": value.path, "line": value.line}
    if dataclasses.is_dataclass(value):
        return vars(value)
    return dict(value) if isinstance(value, Mapping) else str(value)


def schema() -> str:
    return Path(__file__).with_name("report.schema.json").read_text(encoding="utf-8")


def read_report(path: str | os.PathLike[str]) -> Report:
    """Load a report that `--format json` wrote. Fields that it does not know are passed over."""
    try:
        document = json.loads(Path(path).read_bytes())
        if document["schema"] != SCHEMA_VERSION:
            raise UsageError(f"{path} has schema {document['schema']!r}; upgrade builddoctor")
        return _report(document)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"no {error} field" if isinstance(error, KeyError) else error
        raise UsageError(f"{path} is not a builddoctor JSON report ({cause})") from error


def _report(document: Any) -> Report:
    return Report(
        artifacts=tuple(map(_artifact, document["artifacts"])),
        findings=tuple(map(_finding, document["findings"])),
        unchecked=tuple(_build(Unchecked, item) for item in document["unchecked"]),
        smoke=tuple(_build(SmokeResult, item) for item in document["smoke"]),
        suppressed=tuple(
            _build(Suppressed, item, finding=_finding(item["finding"]))
            for item in document.get("suppressed", ())
        ),
        rules=tuple(
            _build(RuleSummary, item, severity=Severity(item["severity"]))
            for item in document.get("rules", ())
        ),
        fail_on=Severity(document.get("fail_on", "error")),
    )


def _artifact(item: Any) -> ArtifactSummary:
    return _build(
        ArtifactSummary,
        item,
        platforms=tuple(map(str, item.get("platforms", ()))),
        gpu_code={path: tuple(map(str, archs)) for path, archs in item.get("gpu_code", {}).items()},
        symbols_checked={name: int(n) for name, n in item.get("symbols_checked", {}).items()},
        links=tuple(_build(Link, link) for link in item.get("links", ())),
    )


def _finding(item: Any) -> Finding:
    locations = tuple(_build(Location, place) for place in item["locations"])
    return _build(Finding, item, severity=Severity(item["severity"]), locations=locations)


def _build(kind: type[T], item: Any, **converted: Any) -> T:
    given, values = {**item, **converted}, {}
    for name, annotation in kind.__annotations__.items():
        if name not in given:
            continue
        value = values[name] = given[name]
        expected = JSON_TYPES.get(annotation.replace("[", " ").split()[0], object)
        if not isinstance(value, expected) and not (value is None and "None" in annotation):
            raise TypeError(f"{name} is {value!r}")
    return kind(**values)

"""The JSON report, written and read back. `report.schema.json` describes it."""

import dataclasses
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from builddoctor.model.errors import UsageError
from builddoctor.model.findings import Report
from builddoctor.model.location import Location
from builddoctor.model.unchecked import Omitted
from builddoctor.model.version import __version__
from builddoctor.reports import sections

SCHEMA_VERSION = 1
REQUIRED_FIELDS = ("artifacts", "findings", "unchecked", "smoke")


def render(report: Report) -> str:
    document = {
        "schema": SCHEMA_VERSION,
        "tool": {"name": "builddoctor", "version": __version__},
        "verdict": report.exit_status.name.lower(),
        "summary": sections.verdict(report)[1],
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
    import msgspec

    try:
        document = json.loads(Path(path).read_bytes())
        if document["schema"] != SCHEMA_VERSION:
            raise UsageError(f"{path} has schema {document['schema']!r}; upgrade builddoctor")
        for item in document["unchecked"]:
            if item.get("kind") not in list(Omitted):
                item |= _kind_by_words(item["what"], item["reason"])
        return msgspec.convert(
            {**document, **{key: document[key] for key in REQUIRED_FIELDS}}, Report
        )
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"no {error} field" if isinstance(error, KeyError) else error
        raise UsageError(f"{path} is not a builddoctor JSON report ({cause})") from error


def _kind_by_words(what: str, reason: str) -> dict[str, str]:
    """What `merge` needs to know of a line from the first release, which stored only words."""
    if match := re.fullmatch(r"(device|smoke tests on) (\S+)", what):
        kind = Omitted.DEVICE if match[1] == "device" else Omitted.UNPROVEN_DEVICE
        return {"kind": kind, "subject": match[2]}
    if what == "smoke tests":
        return {"kind": Omitted.SMOKE_UNFIT}
    return {"kind": Omitted.DEPENDENCY if "--with-deps" in reason else Omitted.OTHER}

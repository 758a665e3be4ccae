"""One observation with its verdict, before those with one cause are made one finding."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from builddoctor.rules import Rule, Severity


class Judged(NamedTuple):
    """A fault of the wheel's. Without a `device`, no device escapes it."""

    rule: Rule
    key: str
    severity: Severity
    message: str
    paths: Sequence[str]
    reproducer: str
    details: Mapping[str, Any]
    device: str | None = None
    fix: str | None = None
    items: Sequence[str] = ()

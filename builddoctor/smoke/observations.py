"""What a smoke run found, before it becomes findings."""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from builddoctor.model.findings import Severity


class Topic(enum.StrEnum):
    """Workers name these by value."""

    IMPORT = "import"
    PROGRAM = "program"
    DEVICE = "device"
    CRASH = "crash"
    CLAIM = "claim"
    OUT = "out"
    RESULT = "result"
    MUTATION = "mutation"
    KERNEL = "kernel"
    SHARDING = "sharding"


@dataclass(frozen=True)
class Fault:
    """One failed case. Those with the same topic and `cause` make one finding."""

    topic: Topic
    cause: str
    severity: Severity
    message: str
    members: tuple[str, ...]
    # None for a fault that no device escapes, such as a library that does not load.
    device: str | None = None
    reproducer: str = ""
    details: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class Tally:
    """The cases on one device that gave no fault."""

    hardware: str = ""
    passed: int = 0
    not_exercised: int = 0
    ops: dict[str, str] = field(default_factory=dict)


class CannotRunError(Exception):
    """The wheel cannot be tried on this interpreter. The message says how it could be."""


@dataclass
class Results:
    faults: list[Fault] = field(default_factory=list)
    devices: dict[str, Tally] = field(default_factory=dict)
    # (reason, whether it was asked for) -> what was not examined -> its particulars.
    gaps: dict[tuple[str, bool], dict[str, str]] = field(default_factory=lambda: defaultdict(dict))

    def gap(self, what: str, reason: str, detail: str = "", *, required: bool = False) -> None:
        self.gaps[reason, required].setdefault(what, detail)


def certainty(is_fact: bool) -> Severity:
    return Severity.ERROR if is_fact else Severity.WARNING

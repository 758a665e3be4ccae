"""What was not examined, and why."""

import enum
from dataclasses import dataclass
from typing import NamedTuple


class Omitted(enum.StrEnum):
    """The kinds of thing that can go unexamined. docs/reports.md describes each."""

    UNREADABLE = "unreadable"
    DAMAGE = "damage"
    DOWNLOAD = "download"
    RULE = "rule"
    REQUEST = "request"
    LINK = "link"
    FAMILY = "family"
    PLATFORM = "platform"
    DEPENDENCY = "dependency"
    DEPENDENCY_FAULT = "dependency-fault"
    DRIVER = "driver"
    EXTERNAL = "external"
    GPU_CODE = "gpu-code"
    HEADER = "header"
    COMPILATION = "compilation"
    HEADER_REFUSED = "header-refused"
    SMOKE_OFF = "smoke-off"
    SMOKE_DAMAGED = "smoke-damaged"
    SMOKE_UNFIT = "smoke-unfit"
    SMOKE_FAILED = "smoke-failed"
    LOAD = "load"
    MODULE = "module"
    CASE = "case"
    OP = "op"
    OP_REFUSED = "op-refused"
    CALLS = "calls"
    FUNCTIONS = "functions"
    EXAMPLES = "examples"
    TESTS = "tests"
    OPINFO = "opinfo"
    DEVICE = "device"
    UNPROVEN_DEVICE = "unproven-device"
    UNTARGETED_DEVICE = "untargeted-device"
    OTHER = "other"


# No smoke test ran at all; and none ran on the device that is the subject.
NO_SMOKE = {Omitted.SMOKE_OFF, Omitted.SMOKE_DAMAGED, Omitted.SMOKE_UNFIT, Omitted.SMOKE_FAILED}
NO_DEVICE = {Omitted.DEVICE, Omitted.UNPROVEN_DEVICE, Omitted.UNTARGETED_DEVICE}


class Omission(NamedTuple):
    """A stage's note that it left something out. Those with one kind and reason share a line."""

    kind: Omitted
    subject: str
    reason: str
    # How a report names it, if not by its subject; and particulars, for when there is room.
    what: str = ""
    detail: str = ""


@dataclass(frozen=True)
class Unchecked:
    """A report's line for something that was not examined. If `required`, the exit status is 3.

    `what` and `reason` are for people. Programs, this one included, read `kind` and `subject`.
    """

    artifact: str
    what: str
    reason: str
    required: bool = False
    kind: Omitted = Omitted.OTHER
    subject: str = ""

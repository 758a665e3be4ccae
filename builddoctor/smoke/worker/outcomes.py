"""The four ways in which a smoke case ends."""

from dataclasses import dataclass, field
from typing import Any, Literal, Union

# What a fault is a fault of. Each has a rule.
Aspect = Literal[
    "device", "crash", "claim", "out", "result", "mutation", "sharding", "gradient", "compile"
]


@dataclass(frozen=True)
class Compared:
    """A result was compared with a reference, and agrees: the only way for a case to pass."""


@dataclass(frozen=True)
class Refused:
    """The kernel raised a clean exception."""

    reason: str


@dataclass(frozen=True)
class NotExercised:
    """The case proves nothing. If it `ran`, the kernel accepted the call, but had no reference."""

    reason: str
    ran: bool = False
    # There is nothing to try: an op need not have a backward, or work at every size.
    is_moot: bool = False


@dataclass(frozen=True)
class Fault:
    """The case went wrong: how, as the rest of a sentence, and the code that shows it."""

    aspect: Aspect
    text: str
    code: str
    # Another answer may be right too; the call fails whatever its input is.
    doubtful: bool = False
    any_input: bool = False
    details: dict[str, Any] = field(default_factory=dict)


Outcome = Union[Compared, Refused, NotExercised, Fault]

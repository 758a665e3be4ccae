"""The worker's end of the protocol: its handlers, its channel, and how a case ends early."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TextIO, TypeVar

from .messages import Answer, Journal, Loading, Request, encode
from .outcomes import Aspect, Fault, NotExercised, Refused

T = TypeVar("T")
Handler = Callable[[Any], T]
HANDLERS: dict[type, Handler[object]] = {}
LONGEST_ERROR = 600


def handles(kind: type[Request[T]]) -> Callable[[Handler[T]], Handler[T]]:
    def register(handler: Handler[T]) -> Handler[T]:
        HANDLERS[kind] = handler
        return handler

    return register


class NotExercisedError(Exception):
    """Ends a case that can prove nothing."""

    @property
    def outcome(self) -> NotExercised | Refused:
        return NotExercised(str(self))


class RefusedError(NotExercisedError):
    """Ends a case whose kernel raised a clean exception."""

    @property
    def outcome(self) -> Refused:
        return Refused(str(self))


class FaultError(Exception):
    """Ends a case that went wrong."""

    def __init__(self, aspect: Aspect, text: str, code: str, **details: Any) -> None:
        doubtful, any_input = details.pop("doubtful", False), details.pop("any_input", False)
        self.outcome = Fault(aspect, text, code, doubtful, any_input, details)


class Channel:
    """The way back to the supervisor."""

    replies: TextIO | None = None
    # After a device error, nothing that this process computes can be trusted.
    must_restart = False


def send(message: Answer | Journal | Loading) -> None:
    if Channel.replies:
        Channel.replies.write(f"\n{encode(message)}\n")
        Channel.replies.flush()


def summary(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:LONGEST_ERROR]}" if lines else type(error).__name__

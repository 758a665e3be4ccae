"""What a worker says to its supervisor, and the ways in which a case can end."""

from __future__ import annotations

import json
import os
from typing import Any, TextIO

LONGEST_ERROR = 600


class NotExercisedError(Exception):
    """The case proves nothing either way."""


class FaultError(Exception):
    """The case went wrong. A `doubtful` fault is an inference, whatever its input was."""

    def __init__(
        self, topic: str, text: str, code: str, *, doubtful: bool = False, **details: Any
    ) -> None:
        super().__init__(text)
        self.report = {
            "topic": topic,
            "text": text,
            "code": code,
            "doubtful": doubtful,
            "details": details,
        }


class Channel:
    replies: TextIO | None = None
    # After a device error, nothing that this process computes can be trusted.
    must_restart = False


def send(**message: Any) -> None:
    if Channel.replies:
        Channel.replies.write("\n" + json.dumps(message) + "\n")
        Channel.replies.flush()


def journal(**entry: Any) -> None:
    """Say what is about to run, since the process may not live to say so afterwards."""
    send(journal=entry)


def summary(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:LONGEST_ERROR]}" if lines else type(error).__name__


def is_within(path: str, directory: str) -> bool:
    path, directory = (os.path.normcase(os.path.realpath(item)) for item in (path, directory))
    return path.startswith(directory + os.sep)

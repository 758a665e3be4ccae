"""Failures that end in a message rather than a traceback."""

import os


class UsageError(Exception):
    """The command line or the configuration is wrong: exit status 2."""


class CannotCheckError(Exception):
    """Something that was asked for could not be done: exit status 3."""


class LimitError(CannotCheckError):
    """An input is past one of the bounds in `limits`."""


class DamagedError(Exception):
    """An input is not what its format requires: a finding."""


def internal_fault(error: Exception) -> str:
    """The message for a bug in builddoctor. BUILDDOCTOR_DEBUG=1 raises it instead."""
    if os.environ.get("BUILDDOCTOR_DEBUG"):
        raise error
    return f"internal fault: {error!r}; BUILDDOCTOR_DEBUG=1 shows where"

"""Failures that end in a message rather than a traceback."""


class UsageError(Exception):
    """The command line or the configuration is wrong: exit status 2."""


class CannotCheckError(Exception):
    """Something that was asked for could not be done: exit status 3."""


class LimitError(CannotCheckError):
    """An input is past one of the bounds in `limits`."""


class DamagedError(Exception):
    """An input is not what its format requires: a finding."""

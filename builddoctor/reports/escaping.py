"""Keep text from an artifact harmless in a terminal, a log or a file."""

from builddoctor.model.lazy_regex import lazy

# Controls, line and direction changes, lone surrogates, and what XML cannot hold.
UNPRINTABLE = lazy(
    "[\x00-\x1f\x7f-\x9f\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
# CI runners obey these when they appear in a log.
RUNNER_COMMAND = lazy(r"^(\s*):(?=:)|#(?=#(?:vso|teamcity)?\[)")


def escape_controls(text: str) -> str:
    """One line of visible characters, whatever an artifact put in it."""
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def log_safe(text: str) -> str:
    return RUNNER_COMMAND.sub(lambda match: match[0] + " ", text)

"""A place in an artifact."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Location:
    """A member's name in its archive, or its path below the directory given, and a line of it."""

    path: str
    line: int | None = None
    excerpt: str | None = None

"""What one source file says, as plain values that can cross processes."""

import enum
from typing import NamedTuple

from builddoctor.model.location import Location


class Assumption(enum.StrEnum):
    """The ways in which code takes `long` for a 64-bit integer."""

    ASSERTION = "assertion"
    COLLISION = "collision"
    ACCESSOR = "accessor"
    POINTER = "pointer"
    SHIFT = "shift"
    FORMAT = "format"
    # A format in a diagnostic.
    MESSAGE = "message"
    # A shift by a variable.
    OPEN_SHIFT = "open shift"
    CHOICE = "min-max"
    NARROWING = "narrowing"
    CONTAINER = "container"
    FUNCTION = "function"


class WidthFault(NamedTuple):
    """Code that fails on `targets`; on `certain` ones, whatever the build's options are."""

    kind: Assumption
    what: str
    locations: tuple[Location, ...]
    targets: tuple[str, ...]
    certain: tuple[str, ...]


class StreamFault(enum.StrEnum):
    GUARDED = "guarded"
    # The operator is guarded, and its type is defined in another file.
    GUARDED_ELSEWHERE = "guarded elsewhere"
    # The operator writes to the stream, and its own file includes no definition of it.
    NO_DIRECT_INCLUDE = "no direct include"
    NOT_INLINE = "not inline"


class StreamSuspect(NamedTuple):
    """An `operator<<` that may be faulty, and the macros whose setting removes it."""

    fault: StreamFault
    type_name: str
    location: Location
    macros: tuple[str, ...] = ()


class SourceFacts(NamedTuple):
    """What the one pass found in a source file. `prescan` describes the two strings."""

    includes: str = ""
    macro_words: str = ""
    is_generated: bool = False
    has_stream_operator: bool = False
    width_faults: tuple[WidthFault, ...] = ()
    stream_suspects: tuple[StreamSuspect, ...] = ()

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


class WidthFault(NamedTuple):
    """`certain` holds those of `targets` that compile the code whatever the build's options."""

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
    """`macros` are those whose setting removes the operator."""

    fault: StreamFault
    type_name: str
    location: Location
    macros: tuple[str, ...] = ()


class SourceFacts(NamedTuple):
    """`includes` and `macro_words` are described in `skim`."""

    includes: str = ""
    macro_words: str = ""
    width_faults: tuple[WidthFault, ...] = ()
    stream_suspects: tuple[StreamSuspect, ...] = ()

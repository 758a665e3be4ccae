"""Bounds-checked reads of a part of a file."""

from __future__ import annotations

import io
import re
import struct
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

from builddoctor.model import limits
from builddoctor.model.errors import DamagedError

NAMES_PER_STEP = 32


class BoundedReader(NamedTuple):
    """A part of a file. A read past its end raises DamagedError, which names `what`."""

    stream: BinaryIO
    start: int
    size: int

    @classmethod
    def over(cls, stream: BinaryIO) -> BoundedReader:
        return cls(stream, 0, stream.seek(0, io.SEEK_END))

    def part(self, offset: int, size: int, what: str) -> BoundedReader:
        self.require(offset, size, what)
        return BoundedReader(self.stream, self.start + offset, size)

    def require(self, offset: int, size: int, what: str) -> None:
        if offset < 0 or size < 0 or offset + size > self.size:
            raise DamagedError(
                f"it is truncated or corrupt: {what} would end at byte {offset + size:,} "
                f"of {self.size:,}"
            )

    def read(self, offset: int, size: int, what: str) -> bytes:
        self.require(offset, size, what)
        limits.require_within(size, limits.TABLE_BYTES, f"bytes in {what}")
        self.stream.seek(self.start + offset)
        return self.stream.read(size)

    def peek(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes: fewer at the end."""
        if not 0 <= offset < self.size:
            return b""
        return self.read(offset, min(size, self.size - offset), "data")

    def find(self, needle: bytes, offset: int) -> int | None:
        step = 64  # what is sought usually comes next
        while block := self.peek(offset, step + len(needle)):
            if (at := block.find(needle)) >= 0:
                return offset + at
            offset, step = offset + step, min(step * 16, limits.MIB)
        return None

    def skip_zeros(self, offset: int) -> int | None:
        while block := self.peek(offset, 4096):
            if rest := block.lstrip(b"\0"):
                return offset + len(block) - len(rest)
            offset += len(block)
        return None

    def unpack(self, layout: str, offset: int, what: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout), what))

    def table(self, layout: str, offset: int, count: int, what: str) -> Iterator[tuple[Any, ...]]:
        size = struct.calcsize(layout) * count
        self.require(offset, size, what)
        limits.require_within(count, limits.TABLE_ENTRIES, f"entries in {what}")
        return struct.iter_unpack(layout, self.read(offset, size, what))


class StringTable:
    """NUL-terminated names by offset."""

    def __init__(self, data: bytes) -> None:
        # Latin-1 keeps one character a byte, so that offsets hold and decoding happens once.
        self._text = data.decode("latin-1")
        # Names may share their tails, but a few megabytes must not spell gigabytes.
        self._budget = 16 * len(data) + limits.MIB

    def __getitem__(self, offset: int) -> str:
        end = self._text.find("\0", offset) if offset < len(self._text) else -1
        if end < 0:
            raise DamagedError("a name lies outside its string table")
        self._spend(end - offset)
        name = self._text[offset:end]
        return name if name.isascii() else decode_name(name.encode("latin-1"))

    def many(self, offsets: Sequence[int]) -> list[str]:
        """The names at many offsets, several times faster than indexing."""
        text, find = self._text, self._text.find
        if not (text.isascii() and self.holds(offsets)):
            return [self[offset] for offset in offsets]
        names = []
        for first in range(0, len(offsets), NAMES_PER_STEP):
            step = [text[at : find("\0", at)] for at in offsets[first : first + NAMES_PER_STEP]]
            self._spend(sum(map(len, step)))
            names += step
        return names

    def holds(self, offsets: Sequence[int]) -> bool:
        return max(offsets, default=-1) <= self._text.rfind("\0")

    def offsets_of(self, prefix: str) -> Iterator[int]:
        return (match.start() for match in re.finditer(re.escape(prefix), self._text))

    def _spend(self, characters: int) -> None:
        self._budget -= characters
        if self._budget < 0:
            raise DamagedError("its names overlap far more than any linker's would")


def decode_name(name: str | bytes) -> str:
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")

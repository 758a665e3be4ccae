"""A copy of a big binary that leaves out what its parser will not read, such as its code.

Writing 400 MB to a temporary file can cost more than inflating them. What is left out is only a
guess: reading it raises `LeftOutError`, and the caller then makes a whole copy.
"""

from __future__ import annotations

import bisect
import io
from collections.abc import Callable, Iterable
from typing import IO, Any

# The start and the bytes of a chunk, to the ranges within it to keep.
Sieve = Callable[[int, bytes], Iterable[tuple[int, int]]]


class LeftOutError(Exception):
    """A parser has asked for bytes that were not kept."""


def keep_everything(offset: int, chunk: bytes) -> list[tuple[int, int]]:
    return [(0, len(chunk))]


def leaving_out(ranges: list[tuple[int, int]]) -> Sieve:
    def sieve(offset: int, chunk: bytes) -> list[tuple[int, int]]:
        inside = any(start <= offset and offset + len(chunk) <= end for start, end in ranges)
        return [] if inside else [(0, len(chunk))]

    return sieve


class SparseCopy(io.RawIOBase):
    """The kept ranges lie one after another in `file`, so no file system needs to have holes."""

    def __init__(self, file: IO[bytes], sieve: Sieve) -> None:
        self._file, self.sieve = file, sieve
        self._starts: list[int] = []
        self._ends: list[int] = []
        self._places: list[int] = []
        self._size = self._kept = self._position = 0

    def append(self, chunk: bytes) -> None:
        for start, end in self.sieve(self._size, chunk):
            first = max(self._size + start, self._ends[-1] if self._ends else 0)
            if not self._ends or first > self._ends[-1]:
                self._starts.append(first)
                self._ends.append(first)
                self._places.append(self._kept)
            view = memoryview(chunk)[first - self._size : end]
            self._ends[-1] += len(view)
            self._kept += len(view)
            while view:
                view = view[self._file.write(view) :]
        self._size += len(chunk)

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1, /) -> Any:
        end = self._size if size < 0 else min(self._position + size, self._size)
        if end <= self._position:
            return b""
        index = bisect.bisect_right(self._starts, self._position) - 1
        if index < 0 or end > self._ends[index]:
            raise LeftOutError
        self._file.seek(self._places[index] + self._position - self._starts[index])
        data = self._file.read(end - self._position)
        self._position += len(data)
        return data

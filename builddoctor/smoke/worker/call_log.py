"""The directory in which recorded calls are kept. Any number of processes may write to it."""

from __future__ import annotations

import os
from collections.abc import Iterator

from .messages import ImportNote, Recorded, decode, encode

SUFFIX = ".log"


class CallLog:
    """One log for each process, written through so that a crash loses nothing."""

    def __init__(self, directory: str) -> None:
        self.directory = directory

    def write(self, entry: Recorded | ImportNote) -> None:
        with open(os.path.join(self.directory, f"{os.getpid()}{SUFFIX}"), "ab") as file:
            file.write(f"{encode(entry)}\n".encode())

    def keep(self, data: bytes) -> str:
        path = os.path.join(self.directory, os.urandom(8).hex())
        with open(path, "wb") as file:
            file.write(data)
        return path

    def read(self) -> Iterator[object]:
        for name in sorted(os.listdir(self.directory)):
            if name.endswith(SUFFIX):
                with open(os.path.join(self.directory, name), "rb") as file:
                    # A process may have been killed in the middle of a line.
                    yield from (decode(line) for line in file if line.endswith(b"\n"))

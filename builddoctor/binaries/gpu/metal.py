"""The header of a Metal library, which is a file of its own."""

import struct
from typing import NamedTuple

MAGIC = b"MTLB"
HEADER = struct.Struct("<11xBHHQ")
SYSTEMS = {0x81: "macos", 0x82: "ios", 0x87: "ios-simulator"}


class MetalLibrary(NamedTuple):
    """The system that it was compiled for, which old compilers leave out, and its whole size."""

    os_name: str | None
    minimum_os: tuple[int, int]
    size: int


def read_header(head: bytes) -> MetalLibrary:
    system, major, minor, size = HEADER.unpack_from(head.ljust(HEADER.size, b"\xff"))
    return MetalLibrary(SYSTEMS.get(system), (major, minor), size)

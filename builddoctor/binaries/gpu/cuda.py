"""The architectures in a CUDA fat binary. Listing them needs no decompression."""

import itertools
from collections.abc import Iterator

from builddoctor.binaries.facts import UNREADABLE_CUDA, GpuCode
from builddoctor.binaries.reader import BoundedReader
from builddoctor.model import limits
from builddoctor.model.errors import DamagedError

MAGIC = b"\x50\xed\x55\xba"
CONTAINER_BYTES, ENTRY_BYTES = 16, 48
# Other kinds, such as link-time IR, cannot be launched as they are.
KINDS = {1: "ptx", 2: "sass"}
# `nvcc --concat` compresses many entries into one of this kind.
CONCATENATED = 256
SUFFIXES = {0x100000: "a", 0x200000: "f"}


def list_code(section: BoundedReader) -> list[GpuCode]:
    found = set()
    entries = itertools.chain.from_iterable(map(_entries, _containers(section)))
    for seen, (kind, number, flags) in enumerate(entries):
        limits.require_within(seen, limits.TABLE_ENTRIES, "entries in a CUDA fat binary")
        if kind == CONCATENATED:
            found.add((False, 0, UNREADABLE_CUDA))
        elif kind in KINDS:
            suffix = next((letter for flag, letter in SUFFIXES.items() if flags & flag), "")
            found.add((KINDS[kind] == "ptx", number, GpuCode(KINDS[kind], f"sm_{number}{suffix}")))
    return [code for _, _, code in sorted(found)]


def _containers(section: BoundedReader) -> Iterator[BoundedReader]:
    offset = section.find(MAGIC, 0)
    while offset is not None:
        header_bytes, size = section.unpack("<6xHQ", offset, "a CUDA fat binary")
        if header_bytes < CONTAINER_BYTES:
            raise DamagedError("a CUDA fat binary has an impossible header size")
        yield section.part(offset + header_bytes, size, "a CUDA fat binary")
        offset = section.find(MAGIC, offset + header_bytes + size)


def _entries(container: BoundedReader) -> Iterator[tuple[int, int, int]]:
    offset = 0
    while offset + ENTRY_BYTES <= container.size:
        kind, header_bytes, size, number, flags = container.unpack(
            "<H2xIQ12xI8xQ", offset, "a CUDA fat binary's entry"
        )
        if header_bytes < ENTRY_BYTES:
            raise DamagedError("a CUDA fat binary's entry has an impossible header size")
        yield kind, number, flags
        offset += header_bytes + size

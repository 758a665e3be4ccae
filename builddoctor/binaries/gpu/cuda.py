"""The architectures in CUDA fat binaries. Listing them needs no decompression."""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from builddoctor.binaries.facts import UNREADABLE_CUDA, GpuCode, GpuUnit
from builddoctor.binaries.gpu.compression import ZSTD, decompress_start
from builddoctor.binaries.reader import BoundedReader
from builddoctor.model import limits
from builddoctor.model.errors import DamagedError
from builddoctor.model.lazy_regex import lazy

MAGIC = b"\x50\xed\x55\xba"
CONTAINER_BYTES, ENTRY_BYTES = 16, 48
# Kind, header size, payload size, where its options start, minor, major, architecture and flags.
ENTRY = "<H2xIQ4xIHHI8xQ"
KINDS = {1: "ptx", 2: "sass"}
# Link-time IR and what a debugger reads, which cannot be launched as they are.
INERT_KINDS = (4, 8, 16, 32, 64, 128)
# `nvcc --concat` compresses many entries into one, whose options list them in rows of this size.
CONCATENATED, ROW_BYTES = 256, 64
SUFFIXES = {0x100000: "a", 0x200000: "f"}
IS_ZSTD = 0x8000
KERNEL = lazy(rb"\0\.text\.([\w$]+)\0")
NAMES_BYTES, MOST_NAMED = 64 << 10, 16
WHAT = "a CUDA fat binary's entry"


class FatbinEntry(NamedTuple):
    code: GpuCode
    version: tuple[int, int]
    flags: int
    payload: BoundedReader


def list_code(section: BoundedReader) -> list[GpuUnit]:
    found: Counter[GpuUnit] = Counter()
    kernels: dict[GpuUnit, str] = {}
    seen = itertools.count()
    for container in _containers(section):
        entries = []
        for entry in _entries(container):
            limits.require_within(next(seen), limits.TABLE_ENTRIES, "entries in a CUDA fat binary")
            entries.append(entry)
        ptx = max((x.version for x in entries if x.code.kind == "ptx"), default=None)
        found[unit := GpuUnit(frozenset(x.code for x in entries), ptx)] += 1
        if not kernels.get(unit) and found[unit] <= MOST_NAMED and len(found) <= MOST_NAMED:
            kernels[unit] = _kernel_in(entries)
    return [x._replace(copies=n, kernel=kernels.get(x, "")) for x, n in found.items() if x.codes]


def _containers(section: BoundedReader) -> Iterator[BoundedReader]:
    offset = section.find(MAGIC, 0)
    while offset is not None:
        header_bytes, size = section.unpack("<6xHQ", offset, "a CUDA fat binary")
        if header_bytes < CONTAINER_BYTES:
            raise DamagedError("a CUDA fat binary has an impossible header size")
        yield section.part(offset + header_bytes, size, "a CUDA fat binary")
        offset = section.find(MAGIC, offset + header_bytes + size)


def _entries(container: BoundedReader) -> Iterator[FatbinEntry]:
    offset = 0
    while offset + ENTRY_BYTES <= container.size:
        first = kind, header_bytes, size, options, *_ = container.unpack(ENTRY, offset, WHAT)
        if header_bytes < ENTRY_BYTES:
            raise DamagedError(f"{WHAT} has an impossible header size")
        rows, payload = [first], container.part(offset + header_bytes, size, WHAT)
        if kind == CONCATENATED:
            header = container.part(offset, header_bytes, WHAT)
            (count,) = header.unpack("<I", options, WHAT)
            rows = list(
                header.table(f"{ENTRY}{ROW_BYTES - ENTRY_BYTES}x", options + 8, count, WHAT)
            )
        for kind, *_, minor, major, number, flags in rows:
            if kind not in INERT_KINDS:
                suffix = next((letter for flag, letter in SUFFIXES.items() if flags & flag), "")
                code = GpuCode(KINDS[kind], f"sm_{number}{suffix}") if kind in KINDS else None
                yield FatbinEntry(code or UNREADABLE_CUDA, (major, minor), first[-1], payload)
        offset += header_bytes + size


def _kernel_in(entries: list[FatbinEntry]) -> str:
    """A cubin starts with its section names, of which each kernel has one."""
    for entry in [x for x in entries if x.code.kind == "sass"][:1]:
        data = entry.payload.peek(0, 2 * NAMES_BYTES)
        data = decompress_start(ZSTD, data, NAMES_BYTES) if entry.flags & IS_ZSTD else data
        if match := KERNEL.search(data):
            return match[1].decode()
    return ""

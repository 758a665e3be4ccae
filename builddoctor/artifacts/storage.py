"""Where a member's bytes are, and how to stream them in bounded memory."""

import hashlib
import os
import struct
import threading
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from builddoctor.artifacts.defects import DefectError, Flaw
from builddoctor.model import limits

try:
    from isal import isal_zlib as zlib
except ImportError:  # isal has wheels for x86-64 and arm64 only
    import zlib  # type: ignore[no-redef]

CHUNK_BYTES = 256 << 10
LOCAL_HEADER = struct.Struct("<4s22xHH")
ENCRYPTED = 0x1
STORED, DEFLATED, BZIP2, LZMA = 0, 8, 12, 14
METHOD_NAMES = {9: "Deflate64", 12: "bzip2", 14: "LZMA", 93: "Zstandard", 95: "XZ", 99: "AES"}


class OnDisk(NamedTuple):
    path: str
    size: int


class InZip(NamedTuple):
    path: str
    size: int
    name: str
    header_offset: int
    compressed_size: int
    method: int
    flags: int
    crc: int


Storage = OnDisk | InZip


def read_whole(storage: Storage) -> bytes:
    limits.require_within(storage.size, limits.TEXT_BYTES, "bytes in a text file")
    with open(storage.path, "rb") as file:
        return b"".join(chunks(storage, file))


def file_digest(path: str, stop: threading.Event) -> str:
    hasher = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        # Large steps, because each one waits for the busy main thread to let go of the GIL.
        block = memoryview(bytearray(min(16 * limits.MIB, os.path.getsize(path) + 1)))
        while not stop.is_set() and (size := file.readinto(block)):
            hasher.update(block[:size])
    return hasher.hexdigest()


def chunks(storage: Storage, file: BinaryIO) -> Iterator[bytes]:
    """Stream a member from `file`, the open `storage.path`, checking its size and CRC."""
    if isinstance(storage, OnDisk):
        yield from iter(lambda: file.read(CHUNK_BYTES), b"")
        return
    size = crc = 0
    for chunk in _decoded(storage, file):
        size += len(chunk)
        if size > storage.size:
            raise DefectError(Flaw.OVERLONG, storage.size)
        crc = zlib.crc32(chunk, crc)
        yield chunk
    if size < storage.size:
        raise DefectError(Flaw.SHORT, size, storage.size)
    if crc != storage.crc:
        raise DefectError(Flaw.BAD_CRC)


def _decoded(entry: InZip, file: BinaryIO) -> Iterator[bytes]:
    if entry.flags & ENCRYPTED:
        raise DefectError(Flaw.ENCRYPTED)
    if entry.method == STORED:
        return _raw(entry, file)
    if entry.method == DEFLATED:
        return _inflated(_raw(entry, file))
    if entry.method in (BZIP2, LZMA):
        return _unpacked(entry.method, _raw(entry, file))
    method = METHOD_NAMES.get(entry.method, f"method {entry.method}")
    raise DefectError(Flaw.UNKNOWN_METHOD, method)


def _raw(entry: InZip, file: BinaryIO) -> Iterator[bytes]:
    if not 0 <= entry.header_offset < 1 << 62:
        raise DefectError(Flaw.BAD_OFFSET)
    file.seek(entry.header_offset)
    header = file.read(LOCAL_HEADER.size)
    if len(header) < LOCAL_HEADER.size or not header.startswith(b"PK\3\4"):
        raise DefectError(Flaw.NO_LOCAL_HEADER)
    _, name_bytes, extra_bytes = LOCAL_HEADER.unpack(header)
    local_name = file.read(name_bytes + extra_bytes)[:name_bytes]
    if entry.name.isascii() and local_name != entry.name.encode():
        raise DefectError(Flaw.OTHER_LOCAL_NAME)
    left = entry.compressed_size
    while left:
        chunk = file.read(min(left, CHUNK_BYTES))
        if not chunk:
            raise DefectError(Flaw.CUT_OFF)
        left -= len(chunk)
        yield chunk


def _inflated(source: Iterator[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj(-15)
    try:
        for chunk in source:
            pending = chunk
            while not inflater.eof:
                output = inflater.decompress(pending, 4 * CHUNK_BYTES)
                pending = inflater.unconsumed_tail
                if output:
                    yield output
                elif not pending:
                    break
    except zlib.error as error:  # type: ignore[misc]  # isal's stubs omit its base class
        raise DefectError(Flaw.CORRUPT_STREAM, "deflate") from error


def _unpacked(method: int, source: Iterator[bytes]) -> Iterator[bytes]:
    """Read bzip2 or LZMA, which zipfile would expand without bound."""
    import bz2
    import lzma

    unpacker: bz2.BZ2Decompressor | lzma.LZMADecompressor = bz2.BZ2Decompressor()
    pending = next(source, b"")
    if method == LZMA:
        # Zip's header is four bytes and the properties; the .lzma one adds an unknown size.
        unpacker = lzma.LZMADecompressor(lzma.FORMAT_ALONE, memlimit=256 * limits.MIB)
        pending = pending[4:9] + b"\xff" * 8 + pending[9:]
    try:
        while not unpacker.eof and (pending or not unpacker.needs_input):
            yield unpacker.decompress(pending, CHUNK_BYTES)
            pending = next(source, b"") if unpacker.needs_input else b""
    except (OSError, lzma.LZMAError) as error:
        raise DefectError(Flaw.CORRUPT_STREAM, METHOD_NAMES[method]) from error

"""For each format, which parts of a big file its parser will not read, judged from its start."""

from __future__ import annotations

import hashlib
import io
import struct
from collections.abc import Iterable, Iterator

from builddoctor.binaries import magic, sparse
from builddoctor.binaries.reader import BoundedReader
from builddoctor.binaries.sparse import Sieve
from builddoctor.model import limits
from builddoctor.model.errors import DamagedError, LimitError

# Older linkers put the dynamic tables at the start of the executable segment.
ELF_TABLES_BYTES = 32 * limits.MIB
SECTION_NAMES_BYTES = limits.MIB
# In one chunk. Past them, keeping the rest of it costs less than looking on.
MOST_CANDIDATES = 2000
PT_LOAD, PF_X, IMAGE_SCN_MEM_EXECUTE = 1, 1, 0x20000000
LC_SEGMENT_64, LC_CODE_SIGNATURE, ARM64 = 0x19, 0x1D, 0x100000C


def sieve_for(head: bytes) -> Sieve:
    file = BoundedReader.over(io.BytesIO(head))
    try:
        if head.startswith(magic.ELF_MAGIC):
            return _ElfSieve(file)
        if head.startswith(magic.PE_MAGIC):
            return _pe_sieve(file)
        if head.startswith(magic.THIN_MACHO_MAGICS[0]):
            return MachOSieve(file)
    except (DamagedError, LimitError):
        pass  # the parser will say what is wrong
    return sparse.keep_everything


class _ElfSieve:
    """Of the code, only what may be crtfastmath's constructor is kept."""

    def __init__(self, head: BoundedReader) -> None:
        from builddoctor.binaries.elf import fast_math
        from builddoctor.binaries.elf.image import ElfImage

        image = ElfImage(head)
        self._marker = fast_math.MARKERS.get(image.header.e_machine)
        self._margin = fast_math.CONSTRUCTOR_BYTES
        loads = [header for header in image.program_headers if header.p_type == PT_LOAD]
        spans = sorted((h.p_offset, h.p_offset + h.p_filesz, h.p_flags) for h in loads)
        code = [(max(start, ELF_TABLES_BYTES), end) for start, end, flags in spans if flags & PF_X]
        last = max((end for _, end, _ in spans), default=0)
        self._outside_code = sparse.leaving_out(code)
        self._outside_debug = sparse.leaving_out(
            [(last, image.header.e_shoff - SECTION_NAMES_BYTES)]
        )
        self._has_gpu_code = False

    def __call__(self, offset: int, chunk: bytes) -> Iterable[tuple[int, int]]:
        if offset < ELF_TABLES_BYTES and b"RegisterFatBinary" in chunk:
            self._has_gpu_code = True  # which may lie in the executable segment
        if self._has_gpu_code or self._outside_code(offset, chunk):
            return self._outside_debug(offset, chunk)
        return self._around_markers(chunk) if self._marker else ()

    def _around_markers(self, chunk: bytes) -> Iterator[tuple[int, int]]:
        """Both ends are kept too, for a marker that the end of a chunk cuts in two."""
        assert self._marker
        marker, margin, at = self._marker, self._margin, -1
        yield 0, margin
        # One byte is found many times faster than two.
        for _ in range(MOST_CANDIDATES):
            at = chunk.find(marker[-1], at + 1)
            if at < 0:
                yield max(len(chunk) - margin, 0), len(chunk)
                return
            if chunk.endswith(marker, 0, at + 1):
                yield max(at - margin, 0), at + margin
        yield max(at - margin, 0), len(chunk)


def _pe_sieve(head: BoundedReader) -> Sieve:
    (start,) = head.unpack("<I", 0x3C, "its header")
    count, optional = head.unpack("<H12xH", start + 6, "its header")
    rows = head.table("<16xII12xI", start + 24 + optional, count, "its section table")
    big_code = (row for row in rows if row[2] & IMAGE_SCN_MEM_EXECUTE and row[0] > 4 * limits.MIB)
    return sparse.leaving_out([(offset, offset + size) for size, offset, _ in big_code])


class MachOSieve:
    """Code is hashed on its way past, with the page size that the signature's length implies."""

    def __init__(self, head: BoundedReader) -> None:
        cpu, count, size = head.unpack("<4xI8xII", 0, "its header")
        limits.require_within(count, limits.HEADER_ENTRIES, "load commands")
        at, text_end = 32, 0
        self.page_bytes, self.page_hashes, self._rest = 0, list[bytes](), b""
        for _ in range(count):
            kind, length, first, second = head.unpack("<4I", at, "its load commands")
            if kind == LC_SEGMENT_64 and struct.pack("<II", first, second) == b"__TEXT\0\0":
                (text_end,) = head.unpack("<Q", at + 48, "its load commands")
            elif kind == LC_CODE_SIGNATURE and cpu == ARM64:
                self.page_bytes = 4096 if second >= 32 * (first // 4096) else 16384
            at += length
        self._outside_text = sparse.leaving_out([(32 + size, text_end)])

    def __call__(self, offset: int, chunk: bytes) -> Iterable[tuple[int, int]]:
        if step := self.page_bytes:
            view = memoryview(self._rest + chunk)
            whole = len(view) - len(view) % step
            self.page_hashes += [
                hashlib.sha256(view[at : at + step]).digest() for at in range(0, whole, step)
            ]
            self._rest = bytes(view[whole:])
        return self._outside_text(offset, chunk)

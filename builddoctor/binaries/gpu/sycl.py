"""The Intel GPUs in SYCL device images: SPIR-V, or archives of machine code from ocloc."""

import io
import itertools

from builddoctor.binaries.facts import GpuCode, GpuUnit
from builddoctor.binaries.gpu.compression import ZSTD, decompress_start
from builddoctor.binaries.reader import BoundedReader
from builddoctor.model import limits

ARCHIVE, SPIRV, COMPRESSED = b"!<arch>\n", b"\x03\x02\x23\x07", b"\x28\xb5\x2f\xfd"
HEADER_BYTES, HEADER_END = 60, b"`\n"
IMAGE_BYTES = 32 * limits.MIB
PORTABLE, UNREADABLE = GpuCode("sycl", "spir64"), GpuCode("sycl", "spir64_unknown")
# By the first two numbers of their IP versions.
DEVICES = {
    "12.0": "tgl",
    "12.1": "rkl",
    "12.2": "adl-s",
    "12.3": "adl-p",
    "12.4": "adl-n",
    "12.10": "dg1",
    "12.55": "dg2-g10",
    "12.56": "dg2-g11",
    "12.57": "dg2-g12",
    "12.60": "pvc",
    "12.61": "pvc-vg",
    "12.70": "mtl-u",
    "12.71": "mtl-h",
    "12.74": "arl-h",
    "20.1": "bmg-g21",
    "20.2": "bmg-g31",
    "20.4": "lnl-m",
    "30.0": "ptl-h",
    "30.1": "ptl-u",
    "30.3": "wcl",
}


def list_code(section: BoundedReader) -> list[GpuUnit]:
    """Only an archive says where it ends, so the first image of another kind is the last read."""
    codes: set[GpuCode] = set()
    offset, seen = section.skip_zeros(0), itertools.count()
    if offset is not None and section.peek(offset, 4) == COMPRESSED:
        plain = decompress_start(ZSTD, section.peek(offset, IMAGE_BYTES), IMAGE_BYTES)
        section, offset = BoundedReader.over(io.BytesIO(plain)), 0
        codes |= {UNREADABLE} if len(plain) == IMAGE_BYTES else set()
    while offset is not None and section.peek(offset, len(ARCHIVE)) == ARCHIVE:
        offset += len(ARCHIVE)
        while member := _member(section.peek(offset, HEADER_BYTES)):
            limits.require_within(next(seen), limits.TABLE_ENTRIES, "members of SYCL images")
            codes.update(_code_named(member[0]))
            offset += HEADER_BYTES + member[1] + member[1] % 2
        offset = section.skip_zeros(offset)
    if offset is not None and not codes:
        codes.add(PORTABLE if section.peek(offset, 4) == SPIRV else UNREADABLE)
    limits.require_within(len(codes), limits.HEADER_ENTRIES, "targets of SYCL images")
    return [GpuUnit(frozenset(codes))] if codes else []


def _member(header: bytes) -> tuple[str, int] | None:
    size = header[48:58].strip()
    if header[58:] != HEADER_END or header.startswith(ARCHIVE) or not size.isdigit():
        return None
    return header[:16].decode("latin-1").strip().removesuffix("/"), int(size)


def _code_named(member: str) -> list[GpuCode]:
    bits, _, device = member.partition(".")
    if member == "generic_ir":
        return [PORTABLE]
    known = DEVICES.get(".".join(device.split(".")[:2]), device)
    return [GpuCode("sycl", known)] if bits == "64" else []

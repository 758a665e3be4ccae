"""The gfx targets in clang offload bundles, plain or compressed."""

import io
from collections import Counter

from builddoctor.binaries.facts import UNREADABLE_HIP, GpuCode, GpuUnit
from builddoctor.binaries.gpu.compression import ZLIB, ZSTD, decompress_start
from builddoctor.binaries.reader import BoundedReader, decode_name
from builddoctor.model import limits
from builddoctor.model.errors import DamagedError
from builddoctor.model.lazy_regex import lazy

PLAIN_MAGIC, COMPRESSED_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"
# After the magic, version and method: the total size (absent in 1), the plain size and a hash.
SIZE_FIELDS = {1: (None, 20), 2: ("<I", 24), 3: ("<Q", 32)}
# The entry list comes first in a bundle; a zstd block must be whole to be read.
LIST_BYTES, COMPRESSED_PREFIX_BYTES = 32 << 10, 256 << 10
WHAT = "a HIP offload bundle"
TARGET = lazy(r"hip\w*-(?:amdgcn|spirv64)-amd-amdhsa-\w*-+((?:gfx|amdgcnspirv)[\w:+-]*)")


def list_code(section: BoundedReader) -> list[GpuUnit]:
    found: Counter[frozenset[GpuCode]] = Counter()
    offset = section.skip_zeros(0)
    while offset is not None:
        head = section.peek(offset, len(PLAIN_MAGIC))
        rest = section.part(offset, section.size - offset, WHAT)
        if head == PLAIN_MAGIC:
            magic, (names, size) = PLAIN_MAGIC, _read_list(rest)
        elif head.startswith(COMPRESSED_MAGIC):
            magic, (names, size) = COMPRESSED_MAGIC, _read_compressed(rest)
        else:
            found[frozenset([UNREADABLE_HIP])] += not found  # after a bundle, it is a linker's data
            break
        found[frozenset(GpuCode("hip", x[1]) for x in map(TARGET.fullmatch, names) if x)] += 1
        limits.require_within(len(found), limits.HEADER_ENTRIES, f"sets of targets in {WHAT}")
        if size is None:  # version 1 does not say where it ends
            offset = section.find(magic + head[4:8], offset + 1)
        else:
            offset = section.skip_zeros(offset + size)
    return [GpuUnit(codes, copies=n) for codes, n in found.items() if codes and n]


def _read_list(bundle: BoundedReader) -> tuple[list[str], int | None]:
    """The entries' identifiers, and the bundle's size."""
    (count,) = bundle.unpack("<Q", len(PLAIN_MAGIC), WHAT)
    offset = end = len(PLAIN_MAGIC) + 8
    bundle.require(offset, 24 * count, WHAT)
    limits.require_within(count, limits.HEADER_ENTRIES, f"entries in {WHAT}")
    names = []
    for _ in range(count):
        start, size, name_bytes = bundle.unpack("<QQQ", offset, WHAT)
        names.append(decode_name(bundle.read(offset + 24, name_bytes, WHAT)))
        offset += 24 + name_bytes
        end = max(end, offset, start + size)
    return names, end


def _read_compressed(bundle: BoundedReader) -> tuple[list[str], int | None]:
    version, method = bundle.unpack("<HH", 4, WHAT)
    if version not in SIZE_FIELDS or method not in (ZLIB, ZSTD):
        return [f"hip-amdgcn-amd-amdhsa--{UNREADABLE_HIP}"], None
    layout, header_bytes = SIZE_FIELDS[version]
    size = bundle.unpack(layout, 8, WHAT)[0] if layout else None
    if size is not None and size <= header_bytes:
        raise DamagedError(f"{WHAT} has an impossible size")
    data = bundle.peek(header_bytes, min(COMPRESSED_PREFIX_BYTES, size or bundle.size))
    plain = decompress_start(method, data, LIST_BYTES)
    if not plain.startswith(PLAIN_MAGIC):
        raise DamagedError(f"{WHAT} does not decompress")
    return _read_list(BoundedReader.over(io.BytesIO(plain)))[0], size

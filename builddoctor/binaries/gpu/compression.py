"""Unpack no more of compressed GPU code than the list at its start."""

import zlib

from builddoctor.model import limits

ZLIB, ZSTD = 0, 1


def decompress_start(method: int, data: bytes, size: int) -> bytes:
    """Up to `size` bytes; none if the data is not such a stream."""
    import zstandard

    try:
        if method == ZLIB:
            return zlib.decompressobj().decompress(data, size)
        # clang turns on long-distance matching, whose window can pass zstd's default bound.
        decompressor = zstandard.ZstdDecompressor(max_window_size=2 * limits.GIB)
        return decompressor.stream_reader(data).read(size)
    except (zlib.error, zstandard.ZstdError):
        return b""

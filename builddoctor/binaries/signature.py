"""Check a Mach-O code signature's page hashes, as the kernel does when it maps a page."""

from __future__ import annotations

import hashlib

from builddoctor import limits
from builddoctor.binaries.window import Window
from builddoctor.errors import DamagedError

SUPERBLOB, CODE_DIRECTORY = 0xFADE0CC0, 0xFADE0C02
DIRECTORY_SLOTS = (0, *range(0x1000, 0x1005))
# From the weakest to the strongest; the kernel uses the strongest directory.
HASHES = {1: "sha1", 3: "sha256", 2: "sha256", 4: "sha384"}
WHAT = "the code signature"


def find_fault(image: Window, offset: int, size: int) -> str | None:
    """Why the signature at `offset` does not cover `image`, if it does not."""
    try:
        directories = _directories(image.part(offset, size, WHAT))
        if not directories:
            return "its signature has no code directory"
        return _compare_pages(image, directories[max(directories, key=list(HASHES).index)])
    except DamagedError:
        return "its signature is malformed"


def _directories(signature: Window) -> dict[int, Window]:
    magic, _, count = signature.unpack(">III", 0, WHAT)
    if magic != SUPERBLOB:
        return {}
    directories = {}
    for slot, offset in signature.table(">II", 12, count, WHAT):
        if slot in DIRECTORY_SLOTS:
            magic, length, hash_type = signature.unpack(">II29xB", offset, WHAT)
            if magic == CODE_DIRECTORY and hash_type in HASHES:
                directories[hash_type] = signature.part(offset, length, WHAT)
    return directories


def _compare_pages(image: Window, directory: Window) -> str | None:
    start, count, signed_bytes, hash_bytes, hash_type, page_shift = directory.unpack(
        ">16xI8xIIBBxB", 0, WHAT
    )
    page_bytes = 1 << page_shift
    if not 9 <= page_shift <= 20 or hash_bytes < 20 or count != -(-signed_bytes // page_bytes):
        raise DamagedError(WHAT)
    recorded = directory.read(start, count * hash_bytes, WHAT)
    digest = getattr(hashlib, HASHES[hash_type])
    stale = at = 0
    for offset in range(0, signed_bytes, limits.MIB):
        block = memoryview(image.read(offset, min(limits.MIB, signed_bytes - offset), WHAT))
        for page in range(0, len(block), page_bytes):
            actual = digest(block[page : page + page_bytes]).digest()
            stale += actual[:hash_bytes] != recorded[at : at + hash_bytes]
            at += hash_bytes
    if stale:
        return f"{stale:,} of its {count:,} page hashes are stale: it was changed after signing"
    return None

"""A Mach-O code signature's page hashes, which the kernel checks when it maps a page."""

import hashlib
from collections.abc import Iterator

from builddoctor.binaries.facts import SignatureFault
from builddoctor.binaries.reader import BoundedReader
from builddoctor.model import limits
from builddoctor.model.errors import DamagedError

SUPERBLOB, CODE_DIRECTORY, AD_HOC = 0xFADE0CC0, 0xFADE0C02, 0x2
DIRECTORY_SLOTS = (0, *range(0x1000, 0x1005))
# From the weakest to the strongest; the kernel uses the strongest directory.
HASHES = {1: "sha1", 3: "sha256", 2: "sha256", 4: "sha384"}
WHAT = "the code signature"


class Directory:
    def __init__(self, blob: BoundedReader) -> None:
        fields = blob.unpack(">12xII8xIIBBxB", 0, WHAT)
        self.flags, start, self.pages, self.signed_bytes, self._size, self.kind, shift = fields
        self._page_bytes = 1 << shift
        if not 9 <= shift <= 20 or self._size < 20 or self.pages != -(-self.signed_bytes >> shift):
            raise DamagedError("its signature is malformed")
        self.hashes = blob.part(start, self.pages * self._size, WHAT)

    def recorded(self) -> list[bytes]:
        data = self.hashes.read(0, self.hashes.size, WHAT)
        return [data[at : at + self._size] for at in range(0, len(data), self._size)]

    def actual(self, image: BoundedReader) -> Iterator[bytes]:
        digest = getattr(hashlib, HASHES[self.kind])
        for offset in range(0, self.signed_bytes, limits.MIB):
            block = memoryview(
                image.read(offset, min(limits.MIB, self.signed_bytes - offset), WHAT)
            )
            for page in range(0, len(block), self._page_bytes):
                yield digest(block[page : page + self._page_bytes]).digest()[: self._size]


def find_fault(image: BoundedReader, offset: int, size: int) -> SignatureFault | None:
    """Why the signature at `offset` does not cover `image`, if it does not."""
    try:
        directories = list(_directories(image.part(offset, size, WHAT)))
        if not directories:
            return SignatureFault("no-directory")
        best = max(directories, key=lambda directory: list(HASHES).index(directory.kind))
        if best.signed_bytes > image.size:
            return SignatureFault("overlong", best.signed_bytes, image.size)
        stale = sum(a != b for a, b in zip(best.recorded(), best.actual(image), strict=True))
    except DamagedError:
        return SignatureFault("malformed")
    return SignatureFault("changed", stale, best.pages) if stale else None


def renew(image: BoundedReader, offset: int, size: int) -> None:
    """Write the hashes of the pages as they are now. An ad hoc signature is nothing more."""
    directories = list(_directories(image.part(offset, size, WHAT)))
    if not directories or any(directory.signed_bytes != offset for directory in directories):
        raise DamagedError("its signature does not fit its length; sign it with codesign")
    if not all(directory.flags & AD_HOC for directory in directories):
        raise DamagedError("it is signed with a certificate, which only its owner can do again")
    for directory in directories:
        hashes = b"".join(directory.actual(image))
        image.stream.seek(directory.hashes.start)
        image.stream.write(hashes)


def _directories(signature: BoundedReader) -> Iterator[Directory]:
    magic, _, count = signature.unpack(">III", 0, WHAT)
    slots = signature.table(">II", 12, count, WHAT) if magic == SUPERBLOB else ()
    for offset in {slot: at for slot, at in slots if slot in DIRECTORY_SLOTS}.values():
        magic, length, hash_type = signature.unpack(">II29xB", offset, WHAT)
        if magic == CODE_DIRECTORY and hash_type in HASHES:
            yield Directory(signature.part(offset, length, WHAT))

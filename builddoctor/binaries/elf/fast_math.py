"""Find crtfastmath's constructor, which makes the whole process flush subnormals to zero."""

import re
import struct
from collections.abc import Iterator

from builddoctor.binaries.elf.image import ElfImage
from builddoctor.model import limits
from builddoctor.model.lazy_regex import lazy

DT_RELA, DT_RELASZ, DT_INIT_ARRAY, DT_INIT_ARRAYSZ = 7, 8, 25, 27
CONSTRUCTOR_BYTES = 48
# The constructor is matched by its instructions, as most wheels are stripped.
SIGNATURES = {
    # endbr64; stmxcsr; or 0x8040 into it; ldmxcsr
    "EM_X86_64": lazy(
        rb"(?:\xf3\x0f\x1e\xfa)?.{0,4}\x0f\xae[\x5c\x5d].{2,10}\x40\x80\0\0.{0,8}\x0f\xae[\x54\x55]",
        re.DOTALL,
    ),
    # bti c; mov 0x1000000 into a register; msr fpcr
    "EM_AARCH64": lazy(
        rb"(?:\x5f\x24\x03\xd5)?[\x00-\x1f]\x20\xa0[\x52\xd2][\x00-\x1f]\x44\x1b\xd5"
    ),
}


def has_fast_math(image: ElfImage) -> bool:
    signature = SIGNATURES.get(image.header.e_machine)
    if signature is None or image.bits != 64:
        return False
    offsets = filter(None, map(image.find_offset, _constructors(image)))
    return any(signature.match(image.file.peek(at, CONSTRUCTOR_BYTES)) for at in offsets)


def _constructors(image: ElfImage) -> Iterator[int]:
    start = image.dynamic.get(DT_INIT_ARRAY, 0)
    offset = image.find_offset(start)
    count = min(image.dynamic.get(DT_INIT_ARRAYSZ, 0) // 8, limits.HEADER_ENTRIES)
    if not start or offset is None:
        return
    slots = [value for (value,) in image.file.table("<Q", offset, count, "its constructors")]
    yield from filter(None, slots)
    if any(slots) or not slots:
        return
    # lld leaves the slots empty. Their relocations are sorted by address, so they are adjacent.
    table = image.find_offset(image.dynamic.get(DT_RELA, 0))
    relocations = image.file.peek(table or 0, image.dynamic.get(DT_RELASZ, 0))
    at = relocations.find(struct.pack("<Q", start))
    while at > 0 and at % 24:
        at = relocations.find(struct.pack("<Q", start), at + 1)
    if at >= 0:
        rows = relocations[at : at + 24 * min(count, (len(relocations) - at) // 24)]
        for slot, _, addend in struct.iter_unpack("<QQQ", rows):
            if start <= slot < start + 8 * count:
                yield addend

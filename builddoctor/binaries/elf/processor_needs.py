"""What an ELF file asks of the machine beyond libraries: an ISA level, and room in static TLS."""

import re
import struct
from itertools import compress

from builddoctor.binaries.elf.image import ElfImage
from builddoctor.model import limits
from builddoctor.model.lazy_regex import lazy

PT_NOTE, PT_TLS = 4, 7
DT_SYMTAB, DT_RELA, DT_RELASZ, DT_FLAGS, DF_STATIC_TLS = 6, 7, 8, 30, 0x10
NOTE_BYTES = 4096
PROPERTIES = b"\x05\0\0\0GNU\0"
ISA_NEEDED, ISA_USED = (struct.pack("<II", kind, 4) for kind in (0xC0008002, 0xC0010002))
AVX_LEVEL = 3
CPUID = b"\x0f\xa2"
# Its bytes occur by chance too, but a real one has had its leaf put into eax.
SETS_LEAF = lazy(rb"\xb8[\0-\x24]\0\0[\0\x80]|\x31\xc0|\x89[\xf0\xf8]", re.DOTALL)
LEAF_DISTANCE = 24
# The relocation for an offset from the thread pointer.
THREAD_OFFSETS = {"EM_X86_64": 18, "EM_AARCH64": 1030, "EM_PPC64": 73, "EM_RISCV": 11}


def isa_levels(image: ElfImage) -> tuple[int, int]:
    """The x86-64 level that its notes demand, and one that they show it using unasked."""
    if image.header.e_machine != "EM_X86_64":
        return 0, 0
    headers = (x for x in image.program_headers if x.p_type == PT_NOTE)
    notes = (image.file.peek(x.p_offset, min(x.p_filesz, NOTE_BYTES)) for x in headers)
    properties = b"".join(note.partition(PROPERTIES)[2] for note in notes)
    needed, used = (
        (int.from_bytes(properties.partition(kind)[2][:1]) & 0xF).bit_length()
        for kind in (ISA_NEEDED, ISA_USED)
    )
    return needed, used if used >= AVX_LEVEL and not _asks_processor(image) else 0


def _asks_processor(image: ElfImage) -> bool:
    text, at = image.contents(".text"), 0
    while text and (at := text.find(CPUID, at + 1) or 0):
        start = max(0, at - LEAF_DISTANCE)
        if SETS_LEAF.search(text.peek(start, at - start)):
            return True
    return text is None


def static_tls_bytes(image: ElfImage) -> int:
    block = next((x for x in image.program_headers if x.p_type == PT_TLS), None)
    if block is None:
        return 0
    kind = THREAD_OFFSETS.get(image.header.e_machine)
    if kind is None or (image.bits, image.order) != (64, "<"):
        return block.p_memsz if image.dynamic.get(DT_FLAGS, 0) & DF_STATIC_TLS else 0
    # The flag is also set for another library's variable, and on Arm often not at all.
    size = min(image.dynamic.get(DT_RELASZ, 0), limits.TABLE_BYTES)
    table = image.file.peek(image.find_offset(image.dynamic.get(DT_RELA, 0)) or 0, size)
    candidates = table[8::24].translate(bytes(x == kind & 0xFF for x in range(256)))
    symbols = image.find_offset(image.dynamic.get(DT_SYMTAB, 0)) or 0
    for row in compress(range(len(table) // 24), candidates):
        found, symbol = struct.unpack_from("<II", table, 24 * row + 8)
        if found == kind and (not symbol or any(image.file.peek(symbols + 24 * symbol + 6, 2))):
            return block.p_memsz
    return 0

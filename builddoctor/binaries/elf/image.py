"""An ELF file's headers, and its contents by address, as a loader sees them."""

import functools
from typing import Any, NamedTuple

from elftools.elf.enums import ENUM_P_TYPE_BASE
from elftools.elf.structs import ELFStructs

from builddoctor.binaries.facts import Segment
from builddoctor.binaries.reader import BoundedReader, StringTable
from builddoctor.model import limits
from builddoctor.model.errors import DamagedError

SHT_NOBITS = 8
PAGE_BYTES = 4096


class ProgramHeader(NamedTuple):
    p_type: int
    p_flags: int
    p_offset: int
    p_vaddr: int
    p_filesz: int
    p_memsz: int
    p_align: int


class ElfSection(NamedTuple):
    name: str
    type: int
    offset: int
    size: int
    link: int


@functools.cache
def _structs(little_endian: bool, bits: int) -> Any:
    structs: Any = ELFStructs(little_endian, bits)
    structs.create_basic_structs()
    structs.create_advanced_structs()
    return structs


class ElfImage:
    """An ELF file's headers. pyelftools' ELFFile needs section headers; loaders do not."""

    def __init__(self, file: BoundedReader) -> None:
        self.file = file
        word_class, byte_order = file.read(4, 2, "the ELF header")
        if word_class not in (1, 2) or byte_order not in (1, 2):
            raise DamagedError("its ELF header has no valid class and byte order")
        self.bits = 32 * word_class
        self.order = "<" if byte_order == 1 else ">"
        self.word = "I" if self.bits == 32 else "Q"
        self.structs = _structs(byte_order == 1, self.bits)
        self.header = self.record(self.structs.Elf_Ehdr, 0, "the ELF header")

    def record(self, layout: Any, offset: int, what: str) -> Any:
        return layout.parse(self.file.read(offset, layout.sizeof(), what))

    @functools.cached_property
    def program_headers(self) -> list[ProgramHeader]:
        start, count, step = self.header.e_phoff, self.header.e_phnum, self.header.e_phentsize
        if count and step != self.structs.Elf_Phdr.sizeof():
            raise DamagedError(f"its program headers claim to be {step} bytes each")
        self.file.require(start, count * step, f"its {count:,} program headers")
        if count > limits.HEADER_ENTRIES:
            raise DamagedError(f"it claims {count:,} program headers")
        if self.bits == 64:
            rows = self.file.table(self.order + "IIQQ8xQQQ", start, count, "its program headers")
            return list(map(ProgramHeader._make, rows))
        rows = self.file.table(self.order + "III4xIIII", start, count, "its program headers")
        return [ProgramHeader._make((row[0], row[5], *row[1:5], row[6])) for row in rows]

    def program_header(self, kind: str) -> ProgramHeader | None:
        number = ENUM_P_TYPE_BASE[kind]
        return next((header for header in self.program_headers if header.p_type == number), None)

    @functools.cached_property
    def segments(self) -> tuple[Segment, ...]:
        return tuple(
            Segment(header.p_offset, header.p_vaddr, header.p_filesz, header.p_align)
            for header in self.program_headers
            if header.p_type == ENUM_P_TYPE_BASE["PT_LOAD"]
        )

    def find_offset(self, address: int) -> int | None:
        for segment in reversed(self.segments):  # a later mapping replaces an earlier one
            if segment.address <= address < segment.address + segment.size:
                return address - segment.address + segment.offset
        # Whole pages are mapped, and files that `strip` has damaged get by on that.
        for segment in self.segments:
            end = segment.address + segment.size
            if segment.address <= address < end + -end % PAGE_BYTES:
                return address - segment.address + segment.offset
        return None

    def offset(self, address: int, what: str) -> int:
        offset = self.find_offset(address)
        if offset is None:
            raise DamagedError(f"{what} lies outside every loadable segment")
        return offset

    @functools.cached_property
    def dynamic_entries(self) -> list[tuple[int, int]]:
        header = self.program_header("PT_DYNAMIC")
        if header is None:
            return []
        what = "the dynamic section"
        layout, count = self.order + 2 * self.word, header.p_filesz // (self.bits // 4)
        entries = []
        for tag, value in self.file.table(layout, self.offset(header.p_vaddr, what), count, what):
            if not tag:
                break
            entries.append((tag, value))
        limits.require_within(len(entries), limits.HEADER_ENTRIES, f"entries in {what}")
        return entries

    @functools.cached_property
    def dynamic(self) -> dict[int, int]:
        return dict(self.dynamic_entries)

    @functools.cached_property
    def sections(self) -> list[ElfSection]:
        """Its sections. A file whose section headers are stripped or senseless still loads."""
        header = self.header
        if not header.e_shoff or header.e_shstrndx >= header.e_shnum:
            return []
        layout = self.order + ("II8xIII12x" if self.bits == 32 else "II16xQQI20x")
        rows = list(self.file.table(layout, header.e_shoff, header.e_shnum, "its section headers"))
        try:
            _, _, offset, size, _ = rows[header.e_shstrndx]
            names = StringTable(self.file.read(offset, size, "its section names"))
            return [ElfSection(names[row[0]], *row[1:]) for row in rows]
        except DamagedError:
            return []

    def section(self, name: str) -> ElfSection | None:
        return next((section for section in self.sections if section.name == name), None)

    def contents(self, name: str) -> BoundedReader | None:
        section = self.section(name)
        if section is None or section.type == SHT_NOBITS:
            return None
        return self.file.part(section.offset, section.size, f"its {name} section")

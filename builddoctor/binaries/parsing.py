"""Recognise a binary by its content, and hand it to its format's parser."""

from __future__ import annotations

from typing import BinaryIO

from builddoctor.binaries.facts import Binary
from builddoctor.binaries.reader import BoundedReader

ELF_MAGIC = b"\x7fELF"
PE_MAGIC = b"MZ"
THIN_MACHO_MAGICS = (b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe")
FAT_MACHO_MAGICS = (b"\xca\xfe\xba\xbe", b"\xca\xfe\xba\xbf")
# A Java class starts like a fat file, with its version, 45 or more, for the slice count.
FIRST_JAVA_VERSION = 45


def has_binary_magic(head: bytes) -> bool:
    if head.startswith(FAT_MACHO_MAGICS):
        return int.from_bytes(head[4:8]) < FIRST_JAVA_VERSION
    return head.startswith((ELF_MAGIC, PE_MAGIC, *THIN_MACHO_MAGICS))


def parse(stream: BinaryIO) -> tuple[Binary, ...]:
    """Nothing for what no loader maps: objects, debug files and GPU code."""
    file = BoundedReader.over(stream)
    head = file.peek(0, 4)
    if head == ELF_MAGIC:
        from builddoctor.binaries.elf import elf_parser

        return elf_parser.parse(file)
    if head.startswith(PE_MAGIC):
        from builddoctor.binaries import pe

        return pe.parse(file)
    from builddoctor.binaries.macho import macho_parser

    return macho_parser.parse(file)


def defined_symbols(stream: BinaryIO, arch: str, wanted: frozenset[str]) -> frozenset[str]:
    """Which of `wanted` are in the full symbol table, which holds hidden definitions too."""
    file = BoundedReader.over(stream)
    head = file.peek(0, 4)
    if head == ELF_MAGIC:
        from builddoctor.binaries.elf import elf_parser

        return wanted.intersection(elf_parser.all_definitions(file))
    if head.startswith(PE_MAGIC):
        from builddoctor.binaries import pe

        return wanted.intersection(pe.all_definitions(file))
    from builddoctor.binaries.macho import macho_parser

    return wanted.intersection(macho_parser.all_definitions(file, arch))

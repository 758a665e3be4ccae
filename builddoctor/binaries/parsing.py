"""Recognise a binary by its content, and hand it to its format's parser."""

from typing import Any, BinaryIO

from builddoctor.binaries.facts import Binary
from builddoctor.binaries.magic import ELF_MAGIC, PE_MAGIC
from builddoctor.binaries.reader import BoundedReader


def parse(stream: BinaryIO) -> tuple[Binary, ...]:
    """The binaries in a file. Objects, debug files and GPU code have none: no loader maps them."""
    file = BoundedReader.over(stream)
    return tuple(_parser(file).parse(file))


def defined_symbols(stream: BinaryIO, arch: str, wanted: frozenset[str]) -> frozenset[str]:
    """Which of `wanted` are in the full symbol table, which holds hidden definitions too."""
    file = BoundedReader.over(stream)
    return wanted.intersection(_parser(file).all_definitions(file, arch))


def _parser(file: BoundedReader) -> Any:
    """The module for a file's format, imported only when needed."""
    head = file.peek(0, 4)
    if head == ELF_MAGIC:
        from builddoctor.binaries.elf import elf_parser

        return elf_parser
    if head.startswith(PE_MAGIC):
        from builddoctor.binaries import pe

        return pe
    from builddoctor.binaries.macho import macho_parser

    return macho_parser

"""Recognise a binary by its content, and hand it to its format's parser."""

from collections.abc import Iterator
from typing import BinaryIO, Protocol

from builddoctor.binaries.facts import Binary
from builddoctor.binaries.magic import ELF_MAGIC, PE_MAGIC
from builddoctor.binaries.reader import BoundedReader


class Parser(Protocol):
    """What each format's module provides."""

    def parse(self, file: BoundedReader) -> tuple[Binary, ...]: ...

    def all_definitions(self, file: BoundedReader, arch: str) -> Iterator[str]: ...


def parse(stream: BinaryIO) -> tuple[Binary, ...]:
    """Nothing for what no loader maps: objects, debug files and GPU code."""
    file = BoundedReader.over(stream)
    return _parser(file).parse(file)


def defined_symbols(stream: BinaryIO, arch: str, wanted: frozenset[str]) -> frozenset[str]:
    """Which of `wanted` are in the full symbol table, which holds hidden definitions too."""
    file = BoundedReader.over(stream)
    return wanted.intersection(_parser(file).all_definitions(file, arch))


def _parser(file: BoundedReader) -> Parser:
    """Each is imported only when needed, since lief takes 0.4 s."""
    head = file.peek(0, 4)
    if head == ELF_MAGIC:
        from builddoctor.binaries.elf import elf_parser

        return elf_parser
    if head.startswith(PE_MAGIC):
        from builddoctor.binaries import pe

        return pe
    from builddoctor.binaries.macho import macho_parser

    return macho_parser

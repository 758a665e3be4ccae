"""Edit Mach-O load commands in place, as install_name_tool does, and renew an ad hoc signature.

lief would lay the whole file out again and cannot sign it. Here no other byte moves.
"""

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import BinaryIO

from builddoctor.binaries.macho import macho_parser, signature
from builddoctor.binaries.reader import BoundedReader, decode_name
from builddoctor.model.errors import DamagedError

LC_RPATH = 0x8000001C
LIBRARY_COMMANDS = {0xC, 0x80000018, 0x8000001F, 0x80000023}


def rewrite(file: BinaryIO, arch: str, rpaths: Sequence[str], relinked: Mapping[str, str]) -> None:
    """Set one slice's search path and library paths, or raise DamagedError with the reason."""
    piece = next(
        item for item in macho_parser.slices(BoundedReader.over(file)) if item.arch == arch
    )
    image, start = piece.image, 32 if piece.bits == 64 else 28
    count, size = image.unpack("<II", 16, "its header")
    commands = []
    for command in _commands(image.read(start, size, "its load commands"), count):
        kind, _, name_at = struct.unpack_from("<III", command.ljust(12))
        name = decode_name(command[name_at:].partition(b"\0")[0])
        if kind in LIBRARY_COMMANDS and name in relinked:
            commands.append(_with_text(command[:name_at], relinked[name]))
        elif kind != LC_RPATH:
            commands.append(command)
    commands += [_with_text(struct.pack("<III", LC_RPATH, 0, 12), entry) for entry in rpaths]
    joined = b"".join(commands)
    offsets = [
        section.offset for section in piece.parsed.sections if section.offset and section.size
    ]
    if len(joined) > size and start + len(joined) > min(offsets, default=start + size):
        raise DamagedError("its header has no room; link with -Wl,-headerpad_max_install_names")
    file.seek(image.start + 16)
    file.write(struct.pack("<II", len(commands), len(joined)))
    file.seek(image.start + start)
    file.write(joined.ljust(size, b"\0"))
    if found := piece.parsed.code_signature:
        signature.renew(image, found.data_offset, found.data_size)
    elif arch == "aarch64":
        raise DamagedError("it has no signature to renew; sign it with codesign")


def _commands(data: bytes, count: int) -> Iterator[bytes]:
    at = 0
    for _ in range(count):
        size = int.from_bytes(data[at + 4 : at + 8], "little")
        if size < 8 or at + size > len(data):
            raise DamagedError("its load commands are corrupt")
        yield data[at : at + size]
        at += size


def _with_text(head: bytes, text: str) -> bytes:
    command = head + text.encode() + b"\0"
    command += bytes(-len(command) % 8)
    return command[:4] + struct.pack("<I", len(command)) + command[8:]

"""Edit Mach-O load commands in place, as install_name_tool does, and renew an ad hoc signature.

No other byte moves.
"""

import struct
from collections.abc import Mapping, Sequence
from typing import BinaryIO

from macholib.mach_o import LC_CODE_SIGNATURE, LC_RPATH

from builddoctor.binaries.macho import signature
from builddoctor.binaries.macho.load_commands import LOADS, OPTIONAL_LOADS, slices
from builddoctor.binaries.reader import BoundedReader
from builddoctor.model.errors import DamagedError


def rewrite(file: BinaryIO, arch: str, rpaths: Sequence[str], relinked: Mapping[str, str]) -> None:
    """Set one slice's search path and library paths, or raise DamagedError with the reason."""
    piece = next(item for item in slices(BoundedReader.over(file)) if item.arch == arch)
    image, start, size = piece.image, piece.commands_offset, piece.commands_size
    commands = []
    for command in piece.commands:
        if command.kind in (*LOADS, *OPTIONAL_LOADS) and command.path in relinked:
            commands.append(_with_text(command.data[: command.path_offset], relinked[command.path]))
        elif command.kind != LC_RPATH:
            commands.append(command.data)
    commands += [_with_text(struct.pack("<III", LC_RPATH, 0, 12), entry) for entry in rpaths]
    joined = b"".join(commands)
    sections = (section for segment in piece.segments for section in segment.sections())
    offsets = [section.offset for section in sections if section.offset and section.size]
    if len(joined) > size and start + len(joined) > min(offsets, default=start + size):
        raise DamagedError("its header has no room; link with -Wl,-headerpad_max_install_names")
    file.seek(image.start + 16)
    file.write(struct.pack("<II", len(commands), len(joined)))
    file.seek(image.start + start)
    file.write(joined.ljust(size, b"\0"))
    if found := piece.fields_of(LC_CODE_SIGNATURE):
        signature.renew(image, found.dataoff, found.datasize)
    elif arch == "aarch64":
        raise DamagedError("it has no signature to renew; sign it with codesign")


def _with_text(head: bytes, text: str) -> bytes:
    command = head + text.encode() + b"\0"
    command += bytes(-len(command) % 8)
    return command[:4] + struct.pack("<I", len(command)) + command[8:]

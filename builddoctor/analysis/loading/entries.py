"""The ways in which a binary is loaded directly."""

import enum
from typing import NamedTuple

from builddoctor.artifacts.model import Member
from builddoctor.binaries.facts import Binary
from builddoctor.loaders.loader import Loader
from builddoctor.platforms.file_patterns import extension_name


class Role(enum.StrEnum):
    EXECUTABLE = "executable"
    EXTENSION = "extension"
    LIBRARY = "library"


class Entry(NamedTuple):
    """A binary that is loaded directly, and the model of that loading."""

    member: Member
    role: Role
    loader: Loader


def role_of(member: Member, binary: Binary) -> Role:
    """A suffix alone makes no module: build tools give it to plug-ins and op libraries too."""
    if binary.executable:
        return Role.EXECUTABLE
    name = extension_name(member.name)
    is_extension = name is not None and (
        name.module in binary.python_modules
        or (name.certain and bool(binary.python_modules or binary.creates_module))
        or (name.certain and f"init{name.module}" in binary.exports.all)
    )
    return Role.EXTENSION if is_extension else Role.LIBRARY

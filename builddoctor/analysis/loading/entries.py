"""Which binaries are loaded directly, and how much depends on each."""

import enum
from collections import defaultdict
from collections.abc import Iterable

from builddoctor.artifacts.model import Member
from builddoctor.binaries.facts import Binary
from builddoctor.platforms.file_patterns import PLUGIN_PATH, extension_name, without_variant


class Role(enum.StrEnum):
    EXECUTABLE = "executable"
    EXTENSION = "extension"
    LIBRARY = "library"


def role_of(member: Member, binary: Binary) -> Role:
    if binary.executable:
        return Role.EXECUTABLE
    name = extension_name(member.name)
    is_extension = name is not None and (name.certain or name.module in binary.python_modules)
    return Role.EXTENSION if is_extension else Role.LIBRARY


def is_plugin(member: Member) -> bool:
    """Whether its path below the package, whose own name does not count, says plug-in."""
    return PLUGIN_PATH.search("/" + member.name.partition("/")[2]) is not None


def alternatives(members: Iterable[Member]) -> dict[Member, list[Member]]:
    """For each file, all the builds of it among which the package picks one, itself included.

    They differ in name or directory only by a backend and its version: libx_cuda126, libx_rocm64.
    """
    families: defaultdict[str, list[Member]] = defaultdict(list)
    for member in members:
        families[without_variant(member.name)].append(member)
    return {member: family for family in families.values() for member in family}

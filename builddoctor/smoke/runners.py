"""How this machine starts a program: natively, or under qemu-user."""

import os
import platform
import shutil

from builddoctor.binaries.facts import Binary, Format
from builddoctor.platforms import architectures
from builddoctor.smoke.observations import CannotRunError


def is_foreign(binary: Binary) -> bool:
    host = platform.machine().lower()
    return binary.format is Format.ELF and binary.arch != architectures.canonical(host)


def launcher_for(binary: Binary) -> tuple[str, ...]:
    """What goes before its path in a command: nothing, or qemu with `-L` and a sysroot."""
    if not is_foreign(binary):
        return ()
    row = architectures.named(binary.arch)
    name, triple = row.qemu, row.triple
    qemu = shutil.which(f"qemu-{name}") or shutil.which(f"qemu-{name}-static")
    if qemu is None:
        raise CannotRunError(f"starting {binary.arch} programs needs qemu-{name}, from qemu-user")
    for root in filter(None, (os.environ.get("QEMU_LD_PREFIX"), f"/usr/{triple}", "/")):
        if os.path.exists(f"{root}{binary.interpreter}"):
            return qemu, "-L", root
    raise CannotRunError(f"qemu-{name} needs {binary.interpreter}; set QEMU_LD_PREFIX to a sysroot")

"""The runner that all others refine: this machine itself."""

import contextlib
import os
import platform
from collections.abc import Iterator
from pathlib import Path

from builddoctor.binaries.facts import Binary, Format
from builddoctor.platforms import architectures
from builddoctor.system.processes import Death

HOST_ARCH = architectures.canonical(platform.machine().lower())


def is_foreign(binary: Binary) -> bool:
    return binary.format is Format.ELF and binary.arch != HOST_ARCH


class Runner:
    """How the programs of one environment are started, and how their ends are read."""

    # The emulator, as reports name it, and by how much it stretches each time limit.
    name = ""
    slowness = 1
    # Whether its Python cannot start with a file for standard error.
    needs_pipes = False

    @contextlib.contextmanager
    def started(self, variables: dict[str, str]) -> Iterator[dict[str, str]]:
        """Keep up whatever its programs need, and give the variables for them."""
        yield variables

    def launcher(self) -> tuple[str, ...]:
        """What goes before the interpreter in a command."""
        return ()

    def launcher_for(self, program: Binary) -> tuple[str, ...] | None:
        """The same for one of the wheel's programs; None to leave that to this machine."""
        return None

    def explain(self, death: Death, log: str) -> Death:
        """How the process would have ended on the real machine."""
        return death

    def complaint(self, log: str) -> str:
        """What its loader has said of a failure, beyond what the program was told."""
        return ""

    def is_own_fault(self, text: str) -> bool:
        """Whether an error shows only what the emulator lacks."""
        return False

    def spellings(self, path: Path | str) -> list[str]:
        """How a directory of this machine may appear in the programs' messages."""
        return [f"{path}{os.sep}"]

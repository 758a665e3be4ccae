"""Run the programs that do the repairs: patchelf, auditwheel and delocate."""

import os
import shutil

from builddoctor.model import limits
from builddoctor.model.errors import CannotCheckError
from builddoctor.system import processes


class RepairError(CannotCheckError):
    """An edit cannot be made safely."""


def patchelf() -> str:
    if program := shutil.which("patchelf", path=processes.search_path()):
        return program
    raise RepairError("patchelf is not installed (pip install patchelf; it needs Linux or macOS)")


def run(name: str, command: list[str]) -> None:
    done = processes.run(
        command, limits.TOOL_SECONDS, os.environ | {"PATH": processes.search_path()}
    )
    if done.status != 0:
        raise RepairError(f"{name} failed: {done.last_line}")

"""Run the programs that do the repairs: patchelf, auditwheel and delocate."""

import os
import shutil
import sys
import sysconfig

from builddoctor.model import limits
from builddoctor.model.errors import CannotCheckError
from builddoctor.system import processes


class RepairError(CannotCheckError):
    """An edit cannot be made safely."""


def search_path() -> str:
    """Our own scripts come first: the environment may not be activated."""
    ours = sysconfig.get_path("scripts"), os.path.dirname(sys.executable)
    return os.pathsep.join([*ours, os.environ.get("PATH", "")])


def patchelf() -> str:
    if program := shutil.which("patchelf", path=search_path()):
        return program
    raise RepairError("patchelf is not installed (pip install patchelf; it needs Linux or macOS)")


def run(name: str, command: list[str]) -> None:
    done = processes.run(command, limits.TOOL_SECONDS, os.environ | {"PATH": search_path()})
    if done.status != 0:
        raise RepairError(f"{name} failed: {done.last_line}")

"""Run the programs that do the repairs: patchelf, auditwheel and delocate."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import sysconfig

from builddoctor.model.errors import CannotCheckError

SECONDS = 3600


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
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=os.environ | {"PATH": search_path()},
            timeout=SECONDS,
        )
    except subprocess.TimeoutExpired as error:
        raise RepairError(f"{name} took more than {SECONDS} seconds") from error
    if done.returncode:
        lines = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
        raise RepairError(f"{name} failed: {lines[-1]}")

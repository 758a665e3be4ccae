"""Start processes that cannot outlive the run, nor leave children that do."""

from __future__ import annotations

import contextlib
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from builddoctor.smoke import limits

MARKER = "BUILDDOCTOR_PROCESS"
WINDOWS_STATUSES = {
    0xC0000005: "an access violation",
    0xC000001D: "an illegal instruction",
    0xC0000094: "a division by zero",
    0xC00000FD: "a stack overflow",
    0xC0000135: "a DLL that was not found",
    0xC0000139: "an entry point that was not found",
    0xC0000374: "heap corruption",
    0xC0000409: "an abort",
}
KILL_ON_JOB_CLOSE, EXTENDED_LIMITS = 0x2000, 9


class Contained:
    """A process in a group of its own, so that Ctrl-C reaches only builddoctor, which ends it."""

    def __init__(
        self,
        command: Sequence[str],
        cwd: Path,
        variables: Mapping[str, str],
        *,
        stdin: int,
        stdout: int | IO[bytes],
        stderr: int | IO[bytes],
    ) -> None:
        self._token = secrets.token_hex(16)
        self._ended = False
        self.process = subprocess.Popen(
            command,
            cwd=cwd,
            env={**variables, MARKER: self._token},
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._job = _confine(self.process.pid)

    def end(self) -> int:
        """Kill it and all that it started. Returns its exit status."""
        if not self._ended:
            if sys.platform == "win32":
                import _winapi

                if self._job:
                    _winapi.CloseHandle(self._job)
            else:
                with contextlib.suppress(OSError):
                    os.killpg(self.process.pid, signal.SIGKILL)
                self._end_daemons()
            self.process.kill()
            self._ended = True
        return self.process.wait()

    def _end_daemons(self) -> None:
        """A child that has left the group still has the marker in its environment."""
        if sys.platform == "linux":
            for environ in Path("/proc").glob("[0-9]*/environ"):
                with contextlib.suppress(OSError):
                    if self._token.encode() in environ.read_bytes():
                        os.kill(int(environ.parent.name), signal.SIGKILL)


def _confine(pid: int) -> int | None:
    """On Windows, a job whose processes all die when its handle is closed."""
    if sys.platform == "win32":
        import _winapi
        import ctypes

        kernel, handle = ctypes.WinDLL("kernel32"), ctypes.c_void_p
        kernel.CreateJobObjectW.restype = handle
        job: int | None = kernel.CreateJobObjectW(None, None)
        # JOBOBJECT_EXTENDED_LIMIT_INFORMATION, whose flags follow two 64-bit times.
        settings = (ctypes.c_uint32 * (36 if ctypes.sizeof(handle) == 8 else 28))()
        settings[4] = KILL_ON_JOB_CLOSE
        kernel.SetInformationJobObject(
            handle(job), EXTENDED_LIMITS, settings, ctypes.sizeof(settings)
        )
        with contextlib.suppress(OSError):
            process = _winapi.OpenProcess(_winapi.PROCESS_ALL_ACCESS, False, pid)
            kernel.AssignProcessToJobObject(handle(job), handle(process))
            _winapi.CloseHandle(process)
        return job
    return None


class Finished(NamedTuple):
    """`status` is None if it ran out of time."""

    status: int | None
    output: str

    @property
    def last_line(self) -> str:
        return [describe_status(self.status), *self.output.strip().splitlines()][-1].strip()[:400]


def run(
    command: Sequence[str],
    cwd: Path,
    variables: Mapping[str, str],
    seconds: float,
    stopping: threading.Event | None = None,
) -> Finished:
    """`stopping` ends it early, for a caller on a thread that Ctrl-C does not reach."""
    deadline, status = time.monotonic() + seconds, None
    with tempfile.TemporaryFile() as output:
        child = Contained(
            command, cwd, variables, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
        try:
            while status is None and time.monotonic() < deadline:
                if stopping and stopping.is_set():
                    break
                with contextlib.suppress(subprocess.TimeoutExpired):
                    status = child.process.wait(limits.POLL_SECONDS)
        finally:
            child.end()
        return Finished(status, tail(output, limits.OUTPUT_BYTES))


def tail(file: IO[bytes], size: int) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - size))
    return file.read(size).decode(errors="replace")


def is_crash(status: int) -> bool:
    return status < 0 or status >= 0xC0000000


def describe_status(status: int | None) -> str:
    if status is None:
        return "no answer in time"
    if status < 0:
        with contextlib.suppress(ValueError):
            return signal.Signals(-status).name
        return f"signal {-status}"
    return WINDOWS_STATUSES.get(status, f"exit status {status}")

"""The one way to start another program: it cannot outlive the run, nor leave children that do."""

import contextlib
import itertools
import os
import signal
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, NamedTuple

from builddoctor.model import limits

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
# Linux keeps this limit, and has not enforced it since 2.4.
RLIMIT_LOCKS = 10
MOST_JOBS_BY_DEFAULT = 8

_thread = threading.local()


class Contained:
    """A process in a group of its own, so that Ctrl-C reaches only builddoctor, which ends it.

    A string is a line for the shell. Without a file for `stdout`, input and output are pipes.
    """

    def __init__(
        self,
        command: Sequence[str],
        cwd: Path | None,
        variables: Mapping[str, str],
        stderr: IO[bytes],
        stdout: IO[bytes] | None = None,
    ) -> None:
        self._token = os.urandom(16).hex()
        self._ended = False
        self.process = subprocess.Popen(
            command,
            shell=isinstance(command, str),
            cwd=cwd,
            env={**variables, MARKER: self._token},
            stdin=subprocess.DEVNULL if stdout else subprocess.PIPE,
            stdout=stdout or subprocess.PIPE,
            stderr=stderr,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._job = _confine(self.process.pid)
        self._limit = _mark(self.process.pid)

    def wait(self, seconds: float) -> int | None:
        """Its exit status, or None if it is still running after so long."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self.process.wait(max(0, seconds))
        return None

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
        """Kill the children that have left the group, by either of the marks that they inherit."""
        if sys.platform == "linux":
            marks = {"environ": self._token, "limits": self._limit}
            for process, name in itertools.product(Path("/proc").glob("[0-9]*"), marks):
                with contextlib.suppress(OSError):
                    if marks[name] and marks[name].encode() in (process / name).read_bytes():
                        os.kill(int(process.name), signal.SIGKILL)


def _mark(pid: int) -> str:
    """On Linux, a number that all descendants show, even those with variables of their own."""
    if sys.platform == "linux":
        import resource

        number = 10**17 + int.from_bytes(os.urandom(7))
        with contextlib.suppress(OSError, ValueError):
            resource.prlimit(pid, RLIMIT_LOCKS, (number, resource.RLIM_INFINITY))
            return str(number)
    return ""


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
    """How a program ended, and what it wrote. `status` is None if it ran out of time."""

    status: int | None
    stdout: str
    stderr: str

    @property
    def last_line(self) -> str:
        said = (self.stderr.strip() or self.stdout.strip()).splitlines()
        return (
            said[-1].strip()[:400]
            if said and self.status is not None
            else describe_status(self.status)
        )


def run(
    command: Sequence[str],
    seconds: float,
    variables: Mapping[str, str],
    cwd: Path | None = None,
    *,
    as_one_stream: bool = False,
) -> Finished:
    """Run a program to its end. Raises OSError if it cannot be started."""
    deadline, status = time.monotonic() + seconds, None
    stopping = getattr(_thread, "stopping", threading.Event())
    with output_file() as stdout, output_file() as stderr:
        child = Contained(command, cwd, variables, stdout if as_one_stream else stderr, stdout)
        try:
            while status is None and time.monotonic() < deadline and not stopping.is_set():
                status = child.wait(limits.POLL_SECONDS)
                for file in (stdout, stderr):
                    trim_output(file)
        finally:
            child.end()
        return Finished(status, read_output(stdout), read_output(stderr))


@contextlib.contextmanager
def threads(jobs: int | None) -> Iterator[ThreadPoolExecutor]:
    """Threads that call `run`. Ctrl-C does not reach them, so leaving ends their programs."""
    stopping = threading.Event()
    executor = ThreadPoolExecutor(
        jobs or default_jobs(), "", setattr, (_thread, "stopping", stopping)
    )
    try:
        yield executor
    finally:
        stopping.set()
        executor.shutdown(cancel_futures=True)


def search_path() -> str:
    """Where to look for a tool. Our own scripts come first: the environment may not be active."""
    ours = sysconfig.get_path("scripts"), os.path.dirname(sys.executable)
    return os.pathsep.join([*ours, os.environ.get("PATH", "")])


def require_running() -> None:
    """In one of those threads, raise KeyboardInterrupt once they are being stopped."""
    if getattr(_thread, "stopping", threading.Event()).is_set():
        raise KeyboardInterrupt


def default_jobs() -> int:
    cores = os.cpu_count() or 1
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
    return min(cores, MOST_JOBS_BY_DEFAULT)


def output_file(directory: Path | None = None) -> IO[bytes]:
    """A file for a program's output. It appends, so that it can be read and cut meanwhile."""
    file = tempfile.TemporaryFile("a+b", buffering=0, dir=directory)  # noqa: SIM115
    if sys.platform != "win32":
        import fcntl

        fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND)  # tempfile opens it without
    return file


class Relay:
    """A pipe in front of an output file, for a program that cannot write to the file itself."""

    def __init__(self, file: IO[bytes]) -> None:
        outlet, inlet = os.pipe()
        if sys.platform != "win32":
            os.set_blocking(outlet, False)
        self._file, self._outlet = file, os.fdopen(outlet, "rb", buffering=0)
        self.inlet = os.fdopen(inlet, "wb")

    def drain(self) -> None:
        self._file.write(self._outlet.read(limits.OUTPUT_BYTES) or b"")

    def close(self) -> None:
        self._outlet.close()
        self.inlet.close()


def trim_output(file: IO[bytes]) -> None:
    """Cut the middle out of a flood, which would fill the disk."""
    end, half = os.fstat(file.fileno()).st_size, limits.OUTPUT_BYTES // 2
    if end > 4 * limits.OUTPUT_BYTES:
        file.seek(end - half)
        tail = file.read(half)
        file.truncate(half)
        file.write(tail)


def read_output(file: IO[bytes], start: int = 0) -> str:
    """What was written from `start` on. Of a flood, only the two ends, where errors are."""
    end, half = file.seek(0, os.SEEK_END), limits.OUTPUT_BYTES // 2
    file.seek(start if start <= end else half)  # it may have been trimmed since
    head = file.read(half)
    file.seek(max(file.tell(), end - half))
    return (head + file.read(half)).decode(errors="replace").replace("\r\n", "\n")


class Death(NamedTuple):
    """How a process ended before its time. Without a `status`, it was killed for not answering."""

    status: int | None
    seconds: float = 0
    last_words: str = ""
    # The file that holds the instruction at fault, where an emulator shows it.
    file: str = ""

    def __str__(self) -> str:
        if self.status is None:
            return f"gives no answer in {self.seconds:g} seconds"
        how = "crashes" if is_crash(self.status) else "ends"
        said = f": {self.last_words}" if self.last_words else ""
        return f"{how} the process ({describe_status(self.status)}{said})"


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

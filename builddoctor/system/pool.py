"""Worker processes, so that a parser that crashes or hangs costs one call and not the run.

multiprocessing would re-import the caller's main module and lose a whole pool with one worker.
"""

import contextlib
import pickle
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ParamSpec, Self, TypeVar

from builddoctor.model import limits
from builddoctor.model.errors import CannotCheckError
from builddoctor.system import processes
from builddoctor.system.spawning import new_worker

P = ParamSpec("P")
T = TypeVar("T")


class WorkerLostError(CannotCheckError):
    """The process died during a call."""


class Pool:
    """Runs importable functions in up to `jobs` processes, each started when first needed."""

    def __init__(self, jobs: int | None = None) -> None:
        self.jobs = jobs or processes.default_jobs()
        self._threads = ThreadPoolExecutor(self.jobs)
        self._lock = threading.Lock()
        self._idle: list[subprocess.Popen[bytes]] = []
        self._started: list[subprocess.Popen[bytes]] = []
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._closed = True
        for process in self._started:
            process.kill()
        self._threads.shutdown(cancel_futures=True)
        for process in self._started:
            with contextlib.suppress(OSError), process:  # closes the pipes and reaps it
                pass

    def submit(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        return self._threads.submit(self._call, (function, args, kwargs))

    def _take(self) -> subprocess.Popen[bytes]:
        with self._lock:
            if self._closed:
                raise WorkerLostError("the run was stopped")
            if self._idle:
                return self._idle.pop()
            process = new_worker()
            self._started.append(process)
            return process

    def _call(self, message: object) -> Any:
        process = self._take()
        assert process.stdin
        assert process.stdout
        began = time.monotonic()
        try:
            process.stdin.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
            process.stdin.flush()
            result, error = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError) as lost:
            raise WorkerLostError(_cause_of_death(process, time.monotonic() - began)) from lost
        with self._lock:
            self._idle.append(process)
        if error is not None:
            raise error
        return result


def _cause_of_death(process: subprocess.Popen[bytes], seconds: float) -> str:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(1)
    process.kill()
    status = process.wait()
    if seconds >= limits.PARSE_SECONDS:
        return f"parsing it took more than the limit of {limits.PARSE_SECONDS} seconds"
    return f"the process reading it ended with {processes.describe_status(status)}"

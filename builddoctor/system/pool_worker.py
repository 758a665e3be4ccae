"""A worker process's side of the pool. It imports little, because every worker pays for that."""

import contextlib
import faulthandler
import gc
import importlib
import os
import pickle
import signal
import sys
from collections.abc import Iterator

# Facts are many small objects without cycles, which the collector would only walk again.
ALLOCATIONS_PER_COLLECTION = 200_000


class _Served:
    active = False


@contextlib.contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """End this worker if the block overruns. The timer needs no GIL, so it stops native code."""
    if _Served.active:
        _set_timer(seconds)
    try:
        yield
    finally:
        if _Served.active:
            _set_timer(0)


def _set_timer(seconds: float) -> None:
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_REAL, seconds)  # SIGALRM's default action ends the process
    elif seconds:
        faulthandler.dump_traceback_later(seconds, exit=True, file=2)
    else:
        faulthandler.cancel_dump_traceback_later()


def serve() -> None:
    """Answer calls from standard input until the parent closes it."""
    _Served.active = True
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library that prints must not corrupt the replies
    # Nearly every call needs these, and a new worker has nothing else to do yet.
    importlib.import_module("builddoctor.binaries.elf.elf_parser")
    importlib.import_module("builddoctor.artifacts.scan")
    while True:
        try:
            function, args, kwargs = pickle.load(sys.stdin.buffer)
        except EOFError:
            os._exit(0)
        reply: tuple[object, Exception | None]
        try:
            reply = (function(*args, **kwargs), None)
        except Exception as error:
            reply = (None, error)
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()

"""Answer the supervisor's requests, one JSON line each, until it goes away."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import queue
import signal
import sys
import threading
import traceback
from importlib.machinery import SourceFileLoader
from typing import Any, TextIO

from .fork_server import ForkServer
from .messages import Answer, Exit, Fork, decode
from .protocol import HANDLERS, Channel, FaultError, NotExercisedError, send

NO_ERROR_DIALOGS = 0x8003
# Imported in turn, until one handles the request. Only the first does without torch.
HANDLER_MODULES = (".loading", ".pytorch.handlers")


def main(bytecode_directory: str) -> None:
    # The code under test gets other standard streams, so that it cannot disturb the protocol.
    requests = os.fdopen(os.dup(0), encoding="utf-8")
    Channel.replies = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    del sys.argv[1:]
    _die_quietly()
    _keep_bytecode_in(bytecode_directory)
    waiting: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, waiting), daemon=True).start()
    forks: ForkServer | None = None
    while True:
        line = waiting.get()
        if isinstance(request := decode(line), Exit):
            return
        if isinstance(request, Fork):
            forks = forks or ForkServer(_respond)
            forks.renew(will_trace=request.will_trace)
            send(Answer())
        elif forks:
            forks.forward(line)
        else:
            _respond(line)


def _respond(line: str) -> None:
    request = decode(line)
    try:
        for module in HANDLER_MODULES:
            if type(request) not in HANDLERS:
                importlib.import_module(module, __package__)
        send(Answer(HANDLERS[type(request)](request), Channel.must_restart))
    except (NotExercisedError, FaultError) as end:
        send(Answer(end.outcome, Channel.must_restart))
    except Exception:
        send(Answer(None, Channel.must_restart, traceback.format_exc()))


def _listen(requests: TextIO, waiting: queue.SimpleQueue[str]) -> None:
    for line in requests:
        waiting.put(line)
        # A thread that is blocked in a read could itself upset the exit.
        if isinstance(decode(line), Exit):
            return
    # The supervisor was killed, and nobody else will end this process or its children.
    if sys.platform != "win32" and os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)
    os._exit(0)


def _die_quietly() -> None:
    """Turn off core files and dialog boxes."""
    if sys.platform == "win32":
        import ctypes

        ctypes.windll.kernel32.SetErrorMode(NO_ERROR_DIALOGS)
    else:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _keep_bytecode_in(directory: str) -> None:
    """Leave the user's packages untouched, yet compile nothing twice.

    PYTHONPYCACHEPREFIX would also ignore the bytecode that they already have.
    """
    read, write = SourceFileLoader.get_data, SourceFileLoader.set_data

    def mirror(path: str) -> str:
        # hashlib would load the system's OpenSSL ahead of any that the wheel ships.
        return os.path.join(directory, importlib.util.source_hash(os.fsencode(path)).hex())

    def get_data(loader: SourceFileLoader, path: str) -> bytes:
        if str(path).endswith(".pyc"):
            with contextlib.suppress(OSError):
                return read(loader, mirror(path))
        return read(loader, path)

    def set_data(loader: SourceFileLoader, path: str, data: bytes, **_: Any) -> None:
        write(loader, mirror(path), data)

    for replacement in (get_data, set_data):
        setattr(SourceFileLoader, replacement.__name__, replacement)
    sys.dont_write_bytecode = False

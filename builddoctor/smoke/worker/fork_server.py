"""Run cases in a fork of this worker, so that a crash does not cost another import of torch.

Only for Linux, and only with no accelerator: none of them survives a fork.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import TextIO

from .messages import Answer
from .protocol import send

# What cases import on demand, and takes seconds.
SLOW_IMPORTS = (
    f"{__package__}.pytorch.handlers",
    "torch.fx.experimental.symbolic_shapes",
    "torch._dynamo",
)


class ForkServer:
    """Hands requests to a fork. It runs no case itself, so each fork is as good as a new worker."""

    def __init__(self, respond: Callable[[str], None]) -> None:
        self.respond = respond
        self.pid = self.requests = self.receipts = 0
        # How many of the slow imports, from the first, the last fork had needed.
        self.needed = 0

    def forward(self, line: str) -> None:
        if not self.pid:
            self._fork()
        with open(self.requests, "w", encoding="utf-8", closefd=False) as requests:
            requests.write(line)
        if receipt := os.read(self.receipts, 1):
            self.needed = receipt[0]
        else:
            send(Answer(died=self._reap()))

    def renew(self, *, will_trace: bool) -> None:
        self.needed = len(SLOW_IMPORTS) if will_trace else self.needed
        if self.pid and sys.platform == "linux":
            os.kill(self.pid, signal.SIGKILL)
            self._reap()
        self._fork()

    def _reap(self) -> int:
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        os.close(self.requests)
        os.close(self.receipts)
        self.pid = 0
        return status

    def _fork(self) -> None:
        for name in SLOW_IMPORTS[: self.needed]:
            with contextlib.suppress(Exception):  # the case that needs it will say why
                importlib.import_module(name)
        if sys.platform == "linux":
            incoming, self.requests = os.pipe()
            self.receipts, outgoing = os.pipe()
            self.pid = os.fork()
            if not self.pid:
                try:
                    os.close(self.requests)
                    # GNU OpenMP keeps a pool for each thread, and the old one's was not forked.
                    ends = os.fdopen(incoming, encoding="utf-8"), outgoing
                    thread = threading.Thread(target=self._serve, args=ends)
                    thread.start()
                    thread.join()
                finally:
                    os._exit(1)
            os.close(incoming)
            os.close(outgoing)

    def _serve(self, requests: TextIO, receipts: int) -> None:
        for line in requests:
            self.respond(line)
            os.write(receipts, bytes([sum(name in sys.modules for name in SLOW_IMPORTS)]))

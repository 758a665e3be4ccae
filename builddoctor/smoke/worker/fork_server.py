"""Run cases in a fork of this worker, so that a crash does not cost another import of torch.

Only for Linux, and only with no accelerator: none of them survives a fork.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

from .messages import Answer
from .protocol import send


class ForkServer:
    """Hands requests to a fork. It runs no case itself, so each fork is as good as a new worker."""

    def __init__(self, respond: Callable[[str], None]) -> None:
        self.respond = respond
        self.pid = self.requests = self.receipts = 0
        # OpenMP's threads are not forked, and a child would wait for them for ever.
        sys.modules["torch"].set_num_threads(1)

    def forward(self, line: str) -> None:
        if not self.pid:
            self._fork()
        with open(self.requests, "w", encoding="utf-8", closefd=False) as requests:
            requests.write(line)
        if not os.read(self.receipts, 1):
            status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
            os.close(self.requests)
            os.close(self.receipts)
            self.pid = 0
            send(Answer(died=status))

    def _fork(self) -> None:
        if sys.platform == "linux":
            incoming, self.requests = os.pipe()
            self.receipts, outgoing = os.pipe()
            self.pid = os.fork()
            if not self.pid:
                try:
                    os.close(self.requests)
                    for line in os.fdopen(incoming, encoding="utf-8"):
                        self.respond(line)
                        os.write(outgoing, b".")
                finally:
                    os._exit(1)
            os.close(incoming)
            os.close(outgoing)

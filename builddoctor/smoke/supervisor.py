"""Run cases in a worker that may crash or hang, and carry on in a new one."""

from __future__ import annotations

import contextlib
import json
import queue
import re
import tempfile
import threading
import time
from dataclasses import dataclass, field
from typing import Any, Self

from builddoctor.model import limits
from builddoctor.model.errors import CannotCheckError
from builddoctor.smoke.environment.installation import Environment
from builddoctor.smoke.environment.interpreter import WORKER
from builddoctor.system import processes

Request = tuple[str, dict[str, Any]]
BRANCH: Request = ("branch", {})
BACKTRACE = re.compile(
    r'Fatal Python|(?:Current t|T)hread 0x|File "|Extension modules|frame #|<no Py'
)


@dataclass(frozen=True)
class Death:
    """`status` is None for a worker that was killed because it gave no answer."""

    status: int | None
    seconds: float
    last_words: str

    def __str__(self) -> str:
        if self.status is None:
            return f"gives no answer in {self.seconds:g} seconds"
        how = "crashes" if processes.is_crash(self.status) else "ends"
        said = f": {self.last_words}" if self.last_words else ""
        return f"{how} the process ({processes.describe_status(self.status)}{said})"


@dataclass
class Reply:
    """At most one of `skipped`, `fault`, `bug` and `death` is set."""

    value: Any = None
    skipped: str | None = None
    fault: dict[str, Any] | None = None
    bug: str | None = None
    death: Death | None = None
    must_restart: bool = False
    # The last thing that the worker said it was about to do.
    journal: dict[str, Any] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return self.skipped is None and not (self.fault or self.bug or self.death)


class Worker:
    def __init__(self, environment: Environment, setup: list[Request]) -> None:
        self.environment = environment
        self.cases = 0
        self.branches = BRANCH in setup
        self.is_stopped = False
        self.unanswered = len(setup)
        self._log = tempfile.TemporaryFile(dir=environment.scratch)  # noqa: SIM115
        self._messages: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        bytecode = str(environment.scratch / "bytecode")
        self._child = processes.Contained(
            [environment.python, "-B", WORKER, "server", bytecode],
            environment.workplace,
            environment.variables,
            self._log,
        )
        threading.Thread(target=self._read, daemon=True).start()
        for request in setup:
            self.send(*request)

    def _read(self) -> None:
        assert self._child.process.stdout
        with self._child.process.stdout as lines:
            for line in lines:
                with contextlib.suppress(ValueError):  # a start-up hook may print
                    if isinstance(message := json.loads(line), dict):
                        self._messages.put(message)
        self._messages.put(None)

    def send(self, action: str, arguments: dict[str, Any]) -> None:
        assert self._child.process.stdin
        with contextlib.suppress(OSError):  # `receive` will say how it died
            line = json.dumps({"action": action, "arguments": arguments}) + "\n"
            self._child.process.stdin.write(line.encode())
            self._child.process.stdin.flush()

    def receive(self, seconds: float) -> Reply:
        journal: dict[str, Any] = {}
        logged = self._log_size()
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            try:
                message = self._messages.get(timeout=min(left, limits.POLL_SECONDS))
            except queue.Empty:
                # A child of its own may hold the pipe open.
                if self._child.process.poll() is None:
                    continue
                message = None
            if message is None:
                break
            if "died" in message:
                self.cases = 0
                death = Death(message["died"], seconds, self._last_words(logged))
                return Reply(death=death, journal=journal)
            if "journal" not in message:
                return Reply(**message, journal=journal)
            # A library that loads during a call must not displace the call.
            entry = message["journal"]
            journal = {**journal, **entry} if "loading" in entry else entry
        status = self._child.wait(deadline - time.monotonic())
        self._child.end()
        self.is_stopped = True
        return Reply(death=Death(status, seconds, self._last_words(logged)), journal=journal)

    def _log_size(self) -> int:
        return self._log.seek(0, 2)

    def _last_words(self, since: int) -> str:
        lines = [line.strip() for line in processes.read_output(self._log, since).splitlines()]
        lines = [line for line in lines if not BACKTRACE.match(line)]
        # An uncaught C++ exception is followed by a backtrace.
        telling = [line.removeprefix("what():") for line in lines if line.startswith("what():")]
        return self.environment.tidy(["", *filter(None, lines), *telling][-1].strip())[:200]

    @property
    def log(self) -> str:
        return processes.read_output(self._log)

    def stop(self) -> None:
        self._child.end()
        assert self._child.process.stdin
        with contextlib.suppress(OSError):
            self._child.process.stdin.close()
        self._log.close()


class Supervisor:
    """Each new worker is first given `setup`."""

    def __init__(self, environment: Environment, seconds: float) -> None:
        self.environment, self.seconds = environment, seconds
        self.setup: list[Request] = []
        # Deaths that did not happen again when their case was run alone.
        self.unconfirmed: list[Reply] = []
        # Whether new workers may run their cases in forks of themselves, once crashes are many.
        self.may_branch = False
        self._deaths = 0
        self._just_hung = False
        self._workers: list[Worker] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.restart()

    def restart(self) -> None:
        while self._workers:
            self._retire()

    def _retire(self) -> None:
        self._workers[0].stop()
        del self._workers[0]

    def extend_setup(self, action: str, **arguments: Any) -> None:
        """For a request that the current worker has already carried out."""
        self.setup.append((action, arguments))
        for spare in self._workers[1:]:
            spare.send(action, arguments)
            spare.unanswered += 1

    @property
    def _should_branch(self) -> bool:
        """A hang may be the fork's own doing, so it is confirmed without one."""
        is_worth_it = self._deaths >= limits.DEATHS_BEFORE_FORKING
        return self.may_branch and is_worth_it and not self._just_hung

    @property
    def worker(self) -> Worker:
        if not self._workers:
            branch = [BRANCH] if self._should_branch else []
            self._workers.append(Worker(self.environment, [*self.setup, *branch]))
        worker = self._workers[0]
        while worker.unanswered:
            worker.unanswered -= 1
            reply = worker.receive(self.seconds + limits.START_SECONDS)
            if reply.death or reply.bug:
                self.restart()
                cause = reply.death or str(reply.bug).splitlines()[-1]
                raise CannotCheckError(f"a new worker cannot be prepared: it {cause}")
        return worker

    def ask(self, action: str, seconds: float | None = None, /, **arguments: Any) -> Reply:
        worker = self.worker
        worker.cases += 1
        worker.send(action, arguments)
        reply = worker.receive(seconds or self.seconds)
        if self._just_hung and reply.death is None:
            self.may_branch = False
        self._just_hung = bool(reply.death and reply.death.status is None and worker.branches)
        self._deaths += reply.death is not None
        if worker.is_stopped or reply.must_restart:
            self._retire()
        return reply

    def case(self, action: str, seconds: float | None = None, /, **arguments: Any) -> Reply:
        """A death counts only if it happens in a worker that has run nothing else."""
        alone = self.worker.cases == 0
        reply = self.ask(action, seconds, **arguments)
        if reply.death is None or (alone and not self._just_hung):
            return reply
        # The second will be wanted if the first dies too, and can start meanwhile.
        while len(self._workers) < 2 and not self._should_branch and not self._just_hung:
            self._workers.append(Worker(self.environment, self.setup))
        again = self.ask(action, seconds, **arguments)
        if again.death is None:
            self.unconfirmed.append(reply)
        return again

    def value(self, action: str, seconds: float | None = None, /, **arguments: Any) -> Any:
        """For a question that runs no case, and so must be answered."""
        reply = self.ask(action, seconds, **arguments)
        if not reply.passed:
            cause = reply.death or reply.skipped or str(reply.bug or reply.fault).splitlines()[-1]
            raise CannotCheckError(f"the worker's {action} failed: {cause}")
        return reply.value

"""Run cases in a worker that may crash or hang, and carry on in a new one."""

import contextlib
import queue
import re
import threading
import time
from dataclasses import replace
from typing import Any, Generic, NamedTuple, Self, TypeVar

from builddoctor.model import limits
from builddoctor.model.errors import CannotCheckError, internal_fault
from builddoctor.smoke.environment.installation import Environment
from builddoctor.smoke.environment.interpreter import WORKER
from builddoctor.smoke.load_failures import UNNAMED_LIBRARY
from builddoctor.smoke.worker.messages import (
    Answer,
    Exit,
    Fork,
    Journal,
    Loading,
    LoadReport,
    Request,
    decode,
    encode,
)
from builddoctor.smoke.worker.outcomes import Fault, NotExercised, Refused
from builddoctor.system import processes
from builddoctor.system.processes import Death

T = TypeVar("T")
BACKTRACE = re.compile(
    r'Fatal Python|(?:Current t|T)hread 0x|File "|Extension modules|frame #|<no Py'
)


class Reply(NamedTuple, Generic[T]):
    """How a request ended, and the last things that the worker said it was about to do."""

    result: T | Refused | NotExercised | Fault | Death
    journal: Journal
    loading: str | None

    @property
    def death(self) -> Death | None:
        return self.result if isinstance(self.result, Death) else None

    @property
    def trouble(self) -> str | None:
        """Why there is no `T`, if there is none."""
        if isinstance(self.result, Refused | NotExercised):
            return self.result.reason
        if isinstance(self.result, Fault):
            return f"it {self.result.text}"
        return self.death and f"it {self.death}"

    @property
    def value(self) -> T:
        if isinstance(self.result, Refused | NotExercised | Fault | Death):
            raise CannotCheckError(f"the worker gave no answer: {self.trouble}")
        return self.result


class Worker:
    """One process in the environment under test, which answers requests in order."""

    def __init__(
        self, environment: Environment, setup: list[Request[Any]], bugs: list[str]
    ) -> None:
        self.environment, self._bugs = environment, bugs
        self.cases = 0
        self.forks = any(isinstance(request, Fork) for request in setup)
        self.is_stopped = False
        self.unanswered = len(setup)
        self._log = processes.output_file(environment.scratch)
        self._messages: queue.SimpleQueue[Answer | Journal | Loading | None] = queue.SimpleQueue()
        bytecode = str(environment.scratch / "bytecode")
        self._relay = processes.Relay(self._log) if environment.runner.needs_pipes else None
        self._child = processes.Contained(
            [*environment.runner.launcher(), environment.python, "-B", WORKER, "server", bytecode],
            environment.workplace,
            environment.variables,
            self._relay.inlet if self._relay else self._log,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        for request in setup:
            self.send(request)

    def _read(self) -> None:
        assert self._child.process.stdout
        with self._child.process.stdout as lines:
            for line in lines:
                with contextlib.suppress(
                    ValueError, LookupError, TypeError
                ):  # a start-up hook may print
                    if isinstance(message := decode(line), Answer | Journal | Loading):
                        self._messages.put(message)
        self._messages.put(None)

    def send(self, request: Request[Any]) -> None:
        assert self._child.process.stdin
        with contextlib.suppress(OSError):  # `receive` will say how it died
            self._child.process.stdin.write(f"{encode(request)}\n".encode())
            self._child.process.stdin.flush()

    def receive(self, seconds: float) -> Reply[Any]:
        journal, loading, logged = Journal(), None, self._log.seek(0, 2)
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self._keep_log()
            try:
                message = self._messages.get(timeout=min(left, limits.POLL_SECONDS))
            except queue.Empty:
                # A child of its own may hold the pipe open.
                if self._child.process.poll() is None:
                    processes.require_running()
                    continue
                # Once they are gone too, what it wrote last is sure to arrive.
                self._child.end()
                self._reader.join(limits.PROBE_SECONDS)
                message = None if self._messages.empty() else self._messages.get()
            if message is None:
                break
            if isinstance(message, Journal):
                journal, loading = message, None
            elif isinstance(message, Loading):
                loading = message.member
            else:
                result = self._result(message, seconds, logged)
                if isinstance(result, LoadReport) and result.errors:
                    result = self._with_complaint(result, logged)
                return Reply(result, journal, loading)
        status = self._child.wait(deadline - time.monotonic())
        self._child.end()
        self.is_stopped = True
        death = Death(status, seconds, self._last_words(logged))
        return Reply(
            self.environment.runner.explain(death, self.log_since(logged)), journal, loading
        )

    def _result(self, answer: Answer, seconds: float, logged: int) -> Any:
        self.is_stopped = answer.must_restart
        if answer.died is not None:
            self.cases = 0
            return Death(answer.died, seconds, self._last_words(logged))
        if answer.bug:
            error = RuntimeError(self.environment.tidy(answer.bug.strip().splitlines()[-1]))
            error.add_note(answer.bug)
            self._bugs.append(internal_fault(error))
            return NotExercised(self._bugs[-1])
        return answer.result

    def _with_complaint(self, report: LoadReport, since: int) -> LoadReport:
        """Windows does not say which library it missed, but Wine does."""
        said = self.environment.runner.complaint(self.log_since(since))

        def named(text: str) -> str:
            return f"{text} {said}" if said and UNNAMED_LIBRARY.search(text) else text

        loads = {member: text and named(text) for member, text in report.loads.items()}
        return replace(report, errors=tuple(map(named, report.errors)), loads=loads)

    def _keep_log(self) -> None:
        if self._relay:
            self._relay.drain()
        processes.trim_output(self._log)

    def log_since(self, start: int) -> str:
        self._keep_log()
        return processes.read_output(self._log, start)

    def _last_words(self, since: int) -> str:
        lines = [line.strip() for line in self.log_since(since).splitlines()]
        lines = [line for line in lines if not BACKTRACE.match(line)]
        # An uncaught C++ exception is followed by a backtrace.
        telling = [line.removeprefix("what():") for line in lines if line.startswith("what():")]
        return self.environment.tidy(["", *filter(None, lines), *telling][-1].strip())[:200]

    @property
    def log(self) -> str:
        return self.log_since(0)

    def stop(self) -> None:
        self._child.end()
        assert self._child.process.stdin
        with contextlib.suppress(OSError):
            self._child.process.stdin.close()
        self._log.close()
        if self._relay:
            self._relay.close()


class Supervisor:
    """Keeps a worker alive. Each new one first repeats the requests in `setup`."""

    def __init__(self, environment: Environment, seconds: float) -> None:
        self.environment, self.seconds = environment, seconds
        self.setup: list[Request[Any]] = []
        self.bugs: list[str] = []
        # Deaths that did not happen again when their case was run alone.
        self.unconfirmed: list[Death] = []
        # What makes a worker run its cases in forks of itself, if that is safe here.
        self._fork: Fork | None = None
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

    def extend_setup(self, request: Request[Any]) -> None:
        """Have later workers repeat a request that the current one has carried out."""
        self.setup.append(request)
        for spare in self._workers[1:]:
            spare.send(request)
            spare.unanswered += 1

    def start_forking(self, *, will_trace: bool) -> None:
        """From now on a crash costs a fork, and not an import of torch."""
        self._fork = Fork(will_trace)
        self.worker.forks = True
        self.renew_fork()

    def renew(self) -> None:
        """Go on in a process that has run no case."""
        if self._fork and self.worker.forks:
            self.renew_fork()
        else:
            self.restart()

    def forget_hang(self) -> None:
        """Go on in forks, after a hang that is not going to be confirmed."""
        self._just_hung = False

    def renew_fork(self) -> None:
        """Leave behind whatever the last cases have corrupted, where that is cheap."""
        if self._fork and self.worker.forks:
            self.ask(self._fork, self.seconds + limits.START_SECONDS)
            self.worker.cases = 0

    @property
    def _should_fork(self) -> bool:
        """A hang may be a fork's doing, so is confirmed without one."""
        return self._fork is not None and not self._just_hung

    @property
    def worker(self) -> Worker:
        if not self._workers:
            fork = [self._fork] if self._fork and self._should_fork else []
            self._workers.append(Worker(self.environment, [*self.setup, *fork], self.bugs))
        worker = self._workers[0]
        while worker.unanswered:
            worker.unanswered -= 1
            reply = worker.receive(self.seconds + limits.START_SECONDS)
            if reply.trouble:
                self.restart()
                raise CannotCheckError(f"a new worker cannot be prepared: {reply.trouble}")
        return worker

    def ask(self, request: Request[T], seconds: float | None = None) -> Reply[T]:
        worker = self.worker
        worker.cases += 1
        worker.send(request)
        reply = worker.receive(seconds or self.seconds)
        if self._just_hung and reply.death is None:
            self._fork = None
        self._just_hung = bool(reply.death and reply.death.status is None and worker.forks)
        if worker.is_stopped:
            self._retire()
        return reply

    def exit(self) -> Death | None:
        """Let the worker end by itself. Gives the way it died, unless it ended well."""
        death = self.ask(Exit()).death
        self._fork = None
        self.restart()
        return death if death and death.status != 0 else None

    def case(self, request: Request[T], seconds: float | None = None) -> Reply[T]:
        """Run a case. A death, a failed device or a fault in a fork counts only if it ran alone."""
        worker = self.worker
        alone = worker.cases == 0
        reply = self.ask(request, seconds)
        if worker.is_stopped and not alone and isinstance(reply.result, Fault | NotExercised):
            return self.ask(request, seconds)
        if isinstance(reply.result, Fault) and worker.forks and not alone:
            self.renew_fork()
            return self.ask(request, seconds)
        if reply.death is None or (alone and not self._just_hung):
            return reply
        # The second will be wanted if the first dies too, and can start meanwhile.
        while len(self._workers) < 2 and not self._should_fork and not self._just_hung:
            self._workers.append(Worker(self.environment, self.setup, self.bugs))
        again = self.ask(request, seconds)
        if again.death is None:
            self.unconfirmed.append(reply.death)
        return again

"""Wine, with a server and a registry of its own for each run."""

import contextlib
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from builddoctor.binaries.facts import Binary
from builddoctor.model import limits
from builddoctor.model.errors import CannotCheckError
from builddoctor.smoke.runners.native import Runner
from builddoctor.system import processes
from builddoctor.system.cache import cached
from builddoctor.system.processes import Death

SETTINGS = {
    # No debugger, no offer to download Mono or Gecko, and the real C runtime: Wine's lacks much.
    "WINEDLLOVERRIDES": "winedbg.exe,winemenubuilder.exe,mscoree,mshtml=d;"
    "ucrtbase,msvcp140,vcruntime140,vcruntime140_1,vcomp140=n,b",
    "WINEDEBUG": "-all,err+module",
    # Intel's OpenMP asks Windows about processors in a way that Wine does not answer.
    "KMP_AFFINITY": "disabled",
    "DISPLAY": "",
    "WAYLAND_DISPLAY": "",
}
UNIMPLEMENTED = re.compile(
    r"(?i).*(?:unimplemented function|Call not implemented|WinError 120|DLL initiali[sz]ation"
    r"|WinError 1114|0x80000100).*"  # the last is the status of Wine's stubs
)
UNHANDLED = re.compile(r"wine: Unhandled (page fault|illegal instruction|stack overflow|\w+)")
STATUSES = {
    "page fault": 0xC0000005,
    "illegal instruction": 0xC000001D,
    "stack overflow": 0xC00000FD,
}
ABORT = 0xC0000409
NOT_FOUND = re.compile(r"Library (\S+) \(which is needed by .*\) not found")


class Wine(Runner):
    name, slowness, needs_pipes = "Wine", 4, True

    def __init__(self, scratch: Path) -> None:
        program = shutil.which("wine") or shutil.which("wine64")
        server = shutil.which("wineserver")
        if not (program and server):
            raise CannotCheckError(
                "Wine is not installed; install it with `apt install wine` or `dnf install wine`"
            )
        self._program, self._server, self._prefix = program, server, scratch / "wine"

    @contextlib.contextmanager
    def started(self, variables: dict[str, str]) -> Iterator[dict[str, str]]:
        version = self._run([self._program, "--version"], variables).split()[0]
        shared = cached(f"wine/{version}", lambda draft: self._create(draft, variables))
        # A prefix takes half a minute to make, so only its small files are each run's own.
        (self._prefix / "dosdevices").mkdir(parents=True)
        drive = shared / "drive_c"
        links = {"drive_c": drive, "dosdevices/c:": drive, "dosdevices/z:": Path("/")}
        for name, target in links.items():
            (self._prefix / name).symlink_to(target)
        for file in filter(Path.is_file, shared.iterdir()):
            shutil.copy2(file, self._prefix)
        settings = {**variables, **SETTINGS, "WINEPREFIX": str(self._prefix)}
        # Started by a worker, its services would keep that worker's pipes open.
        script = '"$0" -p && "$1" wineboot; echo ready; exec sleep infinity'
        with processes.output_file() as log:
            keeper = processes.Contained(
                ["sh", "-c", script, self._server, self._program], None, settings, log
            )
            try:
                assert keeper.process.stdout
                with keeper.process.stdout, keeper.process.stdin or contextlib.nullcontext():
                    keeper.process.stdout.readline()
                    yield settings
            finally:
                keeper.end()

    def _create(self, prefix: Path, variables: dict[str, str]) -> None:
        script = '"$1" wineboot --init && "$0" --wait'
        settings = {**variables, **SETTINGS, "WINEPREFIX": str(prefix)}
        self._run(["sh", "-c", script, self._server, self._program], settings)

    def _run(self, command: list[str], variables: dict[str, str]) -> str:
        done = processes.run(command, limits.COMPILE_SECONDS, variables)
        if done.status != 0:
            raise CannotCheckError(f"Wine does not start: {done.last_line}")
        return done.stdout

    def launcher(self) -> tuple[str, ...]:
        return (self._program,)

    def launcher_for(self, program: Binary) -> tuple[str, ...]:
        return self.launcher()

    def explain(self, death: Death, log: str) -> Death:
        """Only a byte of Windows' exit status comes through."""
        if lacking := UNIMPLEMENTED.search(log):
            return death._replace(last_words=lacking[0].strip()[:200])
        if crash := UNHANDLED.search(log):
            return death._replace(status=STATUSES.get(crash[1], ABORT), last_words="")
        return death

    def complaint(self, log: str) -> str:
        # The first is the one that is absent; the others are those that needed it.
        absent = NOT_FOUND.search(log)
        return f"Library not loaded: {absent[1]}" if absent else ""

    def is_own_fault(self, text: str) -> bool:
        return UNIMPLEMENTED.search(text) is not None

    def spellings(self, path: Path | str) -> list[str]:
        windows = f"Z:{path}/".replace("/", "\\")
        return [windows.replace("\\", "\\\\"), windows, f"{path}/"]

"""qemu-user: another processor, or an old model of this one."""

import contextlib
import os
import shutil
import signal
from collections.abc import Iterator
from pathlib import Path

from builddoctor.binaries.facts import Binary
from builddoctor.model.errors import CannotCheckError
from builddoctor.platforms import architectures
from builddoctor.platforms.cpus import CpuLevel
from builddoctor.smoke.observations import CannotRunError
from builddoctor.smoke.runners.instructions import faulting_instruction
from builddoctor.smoke.runners.native import Runner, is_foreign
from builddoctor.system.processes import Death

INSTALLING = "install it with `apt install qemu-user` or `dnf install qemu-user`"
# They choose kernels without asking the processor, and the user set them for the real one.
KERNEL_CHOICES = {
    "ATEN_CPU_CAPABILITY",
    "BLIS_ARCH_TYPE",
    "MKL_DEBUG_CPU_TYPE",
    "NPY_DISABLE_CPU_FEATURES",
    "NPY_ENABLE_CPU_FEATURES",
    "OPENBLAS_CORETYPE",
    "OPENBLAS_L2_SIZE",
    "OPENSSL_armcap",
    "OPENSSL_ia32cap",
}


def _program(arch: str) -> str | None:
    name = f"qemu-{architectures.named(arch).qemu}"
    return shutil.which(name) or shutil.which(f"{name}-static")


def launcher_for(binary: Binary) -> tuple[str, ...]:
    """What goes before its path in a command: nothing, or qemu with `-L` and a sysroot."""
    if not is_foreign(binary):
        return ()
    row = architectures.named(binary.arch)
    name, qemu = row.qemu, _program(binary.arch)
    if qemu is None:
        raise CannotRunError(f"starting {binary.arch} programs needs qemu-{name}, from qemu-user")
    for root in filter(None, (os.environ.get("QEMU_LD_PREFIX"), f"/usr/{row.triple}", "/")):
        if os.path.exists(f"{root}{binary.interpreter}"):
            return qemu, "-L", root
    raise CannotRunError(f"qemu-{name} needs {binary.interpreter}; set QEMU_LD_PREFIX to a sysroot")


def _description(cpu: CpuLevel) -> dict[str, str]:
    """The kernel's files about a processor. qemu shows the real one's, unless `-L` has others."""
    cores = range(os.cpu_count() or 1)
    facts = {"flags": cpu.features}
    files: dict[str, str] = {}
    if cpu.identity:
        facts = {"Features": cpu.features, "CPU implementer": hex(cpu.identity >> 24)}
        facts |= {"CPU architecture": "8", "CPU part": hex(cpu.identity >> 4 & 0xFFF)}
        files = {f"cpu{n}/regs/identification/midr_el1": f"{cpu.identity:#018x}" for n in cores}
        files |= dict.fromkeys(("online", "possible", "present"), f"0-{cores[-1]}")
    entry = "".join(f"{key}\t: {value}\n" for key, value in facts.items())
    listed = "\n".join(f"processor\t: {n}\n{entry}" for n in cores)
    return {"proc/cpuinfo": listed} | {f"sys/devices/system/cpu/{x}": y for x, y in files.items()}


class Qemu(Runner):
    """With a `sysroot`, its `libraries` are all that a program can find by name."""

    name, slowness = "qemu", 10

    def __init__(self, cpu: CpuLevel, scratch: Path) -> None:
        if not (program := _program(cpu.arch)):
            raise CannotCheckError(f"qemu-{cpu.arch} is not installed; {INSTALLING}")
        self._program, self._cpu, self._trace = program, cpu, scratch / "system-calls"
        self._root = scratch / "root"
        for name, text in _description(cpu).items():
            (self._root / name).parent.mkdir(parents=True, exist_ok=True)
            (self._root / name).write_text(f"{text}\n")
        self.sysroot: Path | None = None
        self.libraries: Path | None = None

    @contextlib.contextmanager
    def started(self, variables: dict[str, str]) -> Iterator[dict[str, str]]:
        yield {name: value for name, value in variables.items() if name not in KERNEL_CHOICES}

    def _options(self) -> tuple[str, ...]:
        # Not as a variable of qemu's own, which must not meet the old glibc.
        search = ("-E", f"LD_LIBRARY_PATH={self.libraries}") if self.libraries else ()
        return "-cpu", self._cpu.model, *search

    def launcher(self) -> tuple[str, ...]:
        trace = "-strace", "-D", str(self._trace)
        return self._program, "-L", str(self._root), *self._options(), *trace

    def launcher_for(self, program: Binary) -> tuple[str, ...] | None:
        if not (self.sysroot and os.path.exists(f"{self.sysroot}{program.interpreter}")):
            return None
        return self._program, "-L", str(self.sysroot), *self._options()

    def explain(self, death: Death, log: str) -> Death:
        if death.last_words.startswith("qemu: uncaught"):
            death = death._replace(last_words="")
        if death.status != -signal.SIGILL:
            return death
        file, instruction = faulting_instruction(self._trace, self._cpu.arch)
        words = f"illegal instruction{f' `{instruction}`' * bool(instruction)} for {self._cpu.name}"
        return death._replace(last_words=words, file=file)

    def is_own_fault(self, text: str) -> bool:
        return "QEMU internal SIG" in text or "qemu: Unsupported" in text

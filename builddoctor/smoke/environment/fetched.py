"""An environment on an interpreter from conda-forge, with the requirements for its machine."""

import datetime
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from builddoctor.artifacts.download import conda
from builddoctor.artifacts.download.resolver import (
    Pin,
    Resolver,
    UnresolvableError,
    requirements_of,
)
from builddoctor.artifacts.model import Artifact
from builddoctor.model import limits
from builddoctor.platforms import architectures
from builddoctor.smoke.environment import installation, interpreter, overlay, sysroots
from builddoctor.smoke.environment.installation import Environment
from builddoctor.smoke.machines import Machine, Python, admits
from builddoctor.smoke.observations import CannotRunError
from builddoctor.smoke.runners.native import HOST_ARCH
from builddoctor.smoke.runners.qemu import Qemu
from builddoctor.system import processes
from builddoctor.system.cache import cached

# Run as each interpreter starts. The programs that a wheel starts must not meet the old glibc, and
# Wine lacks what `platform.machine()` asks of WMI.
START_UP = {
    "linux": "import os; os.environ.pop('LD_LIBRARY_PATH', None)\n",
    "windows": "import sys; sys.modules['_wmi'] = None\n",
}


def fetch_python(system: str, arch: str, python: Python) -> tuple[Path, Python]:
    """Its prefix in the cache, and which version that holds."""
    subdir, name = conda.SUBDIRS[system, arch], str(python)
    specs = [f"python 3.{python.minor}.*", f"python_abi * *_cp{name.replace('.', '')}"]
    if python.minor is None:
        name, specs = f"newest-{datetime.date.today():%Y-%m}", ["python", "python-gil"]

    def fetch(draft: Path) -> None:
        conda.install(draft, subdir, specs)
        # As in python.org's layout, where only the standard library's modules find them.
        for library in draft.glob("Library/bin/*.dll"):
            if not (draft / library.name).exists():
                library.replace(draft / "DLLs" / library.name)

    prefix = cached(f"pythons/{subdir}-{name}", fetch)
    record = next(prefix.glob("conda-meta/python-3.*.json"))
    return prefix, python._replace(minor=int(record.name.split(".")[1]))


class Fetched:
    """Builds the environment for one machine, in the scratch directory of `bare`."""

    def __init__(
        self, machine: Machine, bare: Environment, progress: Callable[[str], None]
    ) -> None:
        assert machine.python
        self._machine, self._bare, self._progress = machine, bare, progress
        progress(f"Fetching Python for {machine.os} on {machine.arch}")
        self._prefix, self.python = fetch_python(machine.os, machine.arch, machine.python)
        # One of the same version that runs here, to resolve with and to compile bytecode.
        twin, _ = fetch_python("linux", HOST_ARCH, self.python)
        self._twin = str(twin / "bin" / f"python{self.python}")
        self.glibc: tuple[int, int] | None = None

    def install(
        self, wheels: Sequence[Artifact], must_find_itself: Callable[[str], bool]
    ) -> Environment:
        if not admits(wheels[0], self.python.minor or 0):
            raise CannotRunError(f"it does not admit Python {self.python}")
        self._progress(f"Installing the requirements of {wheels[0].path.name}")
        resolver, pins = self._resolve(requirements_of(wheels))
        pins = [pin for pin in pins if all(pin.name != wheel.project for wheel in wheels)]
        site = resolver.install(pins, str(self.python))
        place = self._lay_out_windows() if self._machine.os == "windows" else self._lay_out_linux()
        if self.glibc and isinstance(qemu := place.runner, Qemu):
            sysroot = sysroots.Sysroot(self._machine.arch, self.glibc)
            qemu.sysroot = sysroot.root
            qemu.libraries = sysroot.gather(place.scratch / "policy", must_find_itself)
            sysroot.adopt(Path(place.python), qemu.libraries)
        installation.unpack_all(wheels, place)
        if self._machine.is_emulated:
            self._compile(place.scheme["platlib"])
        installation.complete(wheels, place, interpreter.metadata_directories([site]))
        place.pins = {pin.name: pin.version for pin in pins}
        return place

    def _resolve(self, requirements: list[str]) -> tuple[Resolver, list[Pin]]:
        """On the oldest glibc for which the requirements have wheels too."""
        machine = self._machine
        glibcs: list[tuple[int, int] | None] = []
        glibcs += (x for x in sysroots.GLIBCS if machine.glibc and x >= machine.glibc)
        if machine.glibc and not glibcs:
            raise CannotRunError("there is no sysroot with so new a glibc")
        for glibc in glibcs or [None]:
            self.glibc = glibc
            target = ["--only-binary=:all:"] if machine.is_emulated else []
            if machine.os == "windows":
                target.append(f"--python-platform={machine.arch}-pc-windows-msvc")
            elif glibc:
                target.append(f"--python-platform={machine.arch}-manylinux_{glibc[0]}_{glibc[1]}")
            resolver = Resolver(self._twin, target)
            try:
                return resolver, resolver.resolve(requirements, lowest=machine.has_lowest)
            except UnresolvableError:
                if glibcs[-1:] in ([], [glibc]):
                    raise
        raise AssertionError

    def _lay_out_linux(self) -> Environment:
        """A copy of the interpreter, whose search path then misses conda's libraries."""
        version, home = str(self.python), self._prefix / "bin"
        triple = architectures.named(self._machine.arch).triple
        suffixes = [f".cpython-{version.replace('.', '')}-{triple}.so", ".abi3.so", ".so"]
        place = self._lay_out(home, "bin/python", f"lib/python{version}/site-packages", suffixes)
        shutil.copy(home / f"python{version}", place.python)
        Path(f"{place.python}3").symlink_to(place.python)
        return place

    def _lay_out_windows(self) -> Environment:
        tag = architectures.named(self._machine.arch).windows_tag
        suffixes = [f".cp{str(self.python).replace('.', '')}-{tag}.pyd", ".pyd"]
        place = self._lay_out(self._prefix, "Scripts/python.exe", "Lib/site-packages", suffixes)
        shutil.copy(self._prefix / "python.exe", place.python)
        for library in self._prefix.glob("*.dll"):
            overlay.link(library, Path(place.scheme["scripts"], library.name))
        place.variables["WINEPATH"] = place.scheme["scripts"]
        place.script_kind = tag.replace("_", "-")
        return place

    def _lay_out(self, home: Path, program: str, site: str, suffixes: list[str]) -> Environment:
        place, root = self._bare, self._bare.scratch / "env"
        place.python, place.extension_suffixes = str(root / program), suffixes
        scripts = os.path.dirname(place.python)
        place.scheme = {"platlib": str(root / site), "scripts": scripts, "data": str(root)}
        for directory in place.scheme.values():
            os.makedirs(directory, exist_ok=True)
        spelt = f"Z:{home}".replace("/", "\\") if self._machine.os == "windows" else home
        (root / "pyvenv.cfg").write_text(f"home = {spelt}\ninclude-system-site-packages = false\n")
        if self._machine.glibc or self._machine.os == "windows":
            (root / site / "0_machine.pth").write_text(START_UP[self._machine.os])
        return place

    def _compile(self, site: str) -> None:
        """An emulator takes ten times as long. What does not compile fails in its import."""
        command = [self._twin, "-I", "-m", "compileall", "-qq", "-x", "/tests?/", site]
        processes.run(command, limits.COMPILE_SECONDS, {})

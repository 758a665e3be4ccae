"""Runs zig, Clang or GCC on one translation unit, for one target."""

import importlib.util
import os
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from builddoctor.cxx.diagnostics import Diagnostic, errors_in
from builddoctor.model import limits
from builddoctor.model.errors import CannotCheckError, UsageError
from builddoctor.platforms.targets import Target
from builddoctor.system import processes

INSTALL = "run: pip install 'builddoctor[compile]', or pass --compiler"
# They would let this machine's headers decide the verdict.
HOST_SEARCH_PATHS = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
SYSTEM_TESTS = {
    "linux": "defined(__linux__) && !defined(__ANDROID__)",
    "android": "defined(__ANDROID__)",
    "macos": "defined(__APPLE__)",
    "windows": "defined(_WIN32)",
}


class Compiler:
    """A C++ compiler, and what it needs to be told for each target."""

    def __init__(self, command: str | None, scratch: Path) -> None:
        self._scratch = scratch
        self._command = _split(command) if command else [_bundled_zig(), "c++"]
        self._environment = {
            name: value for name, value in os.environ.items() if name not in HOST_SEARCH_PATHS
        }
        cache = str(scratch / "cache")
        self._environment |= {"ZIG_GLOBAL_CACHE_DIR": cache, "ZIG_LOCAL_CACHE_DIR": cache}
        self._environment["LC_ALL"] = "C"
        self.name = Path(self._command[0]).name
        self._is_zig = any("zig" in Path(word).name for word in self._command[:3])
        self._is_clang = self._is_zig or "clang" in self._run(["--version"]).stdout
        has_standard = any(word.startswith("-std=") for word in self._command)
        # A header is not at fault for needing the newer standard, or the older.
        self.standards = [[]] if has_standard else [["-std=c++17"], ["-std=c++20"]]

    def require_target(self, target: Target) -> None:
        """Raise CannotCheckError unless it really compiles for this target, with a C++ library."""
        if self._is_zig and target.zig is None:
            raise CannotCheckError(
                "zig has no C library for it; pass the NDK's clang as --compiler"
            )
        macros = f"{target.architecture.macros} {target.architecture.msvc_macros}".split()
        is_arch = " || ".join(f"defined({name})" for name in macros)
        unit = (
            f"#if !({SYSTEM_TESTS[target.os]} && ({is_arch}))\n"
            "#error it compiles for another platform\n#endif\n#include <cstdint>\n"
        )
        if errors := self.errors(unit, target, self.standards[0]):
            cause = errors[0].message.removeprefix("#error ")
            raise CannotCheckError(f"{self.name} cannot compile for it: {cause}")

    def errors(
        self, unit: str, target: Target, flags: Sequence[str], *, as_c: bool = False
    ) -> list[Diagnostic]:
        directory = Path(tempfile.mkdtemp(dir=self._scratch))
        path = directory / ("builddoctor-unit.c" if as_c else "builddoctor-unit.cpp")
        path.write_text(unit, encoding="utf-8")
        arguments = [*self._target_flags(target), "-w", *flags, "-x", "c" if as_c else "c++"]
        # zig's -fsyntax-only goes on to build the C++ library, which takes minutes.
        output = ["-g0", "-c", "-o", str(directory / "unit.o")] if self._is_zig else []
        done = self._run([*arguments, str(path), *(output or ["-fsyntax-only"])])
        shutil.rmtree(directory, ignore_errors=True)
        errors = errors_in(done.stderr) if done.status else []
        if done.status and not errors:
            said = (done.stderr.strip().splitlines() or ["no message"])[0]
            raise CannotCheckError(f"{self.name} ended with status {done.status}: {said}")
        return errors

    def _target_flags(self, target: Target) -> list[str]:
        if self._is_zig:
            return ["-target", target.zig or target.triple, "-ferror-limit=0"]
        if not self._is_clang:
            return []
        is_given = any(word.startswith(("--target", "-target")) for word in self._command)
        return ["-ferror-limit=0", *([] if is_given else [f"--target={target.triple}"])]

    def _run(self, arguments: list[str]) -> processes.Finished:
        try:
            done = processes.run(
                [*self._command, *arguments], limits.COMPILE_SECONDS, self._environment
            )
        except OSError as error:
            cause = f"cannot run the compiler {self._command[0]} ({error.strerror})"
            raise CannotCheckError(f"{cause}; {INSTALL}") from error
        if done.status is None:
            raise CannotCheckError(
                f"{self.name} ran past the limit of {limits.COMPILE_SECONDS} seconds"
            )
        return done


def _split(command: str) -> list[str]:
    if os.path.isfile(command):
        return [os.path.abspath(command)]
    try:
        words = [word.strip('"') for word in shlex.split(command, posix=os.name != "nt")]
    except ValueError as error:
        raise UsageError(f"--compiler {command}: {error}") from error
    if not words:
        raise UsageError("--compiler is empty")
    return words


def _bundled_zig() -> str:
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise CannotCheckError(f"--compile needs a compiler; {INSTALL}")
    return str(Path(spec.origin).with_name("zig.exe" if os.name == "nt" else "zig"))

"""An old glibc, arranged so that a program finds nothing else but what the policy promises."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from builddoctor.artifacts.download import conda
from builddoctor.model import limits
from builddoctor.model.errors import CannotCheckError
from builddoctor.system import processes
from builddoctor.system.cache import cached

# The releases that conda-forge has.
GLIBCS = ((2, 17), (2, 28), (2, 34), (2, 39))
RUNTIMES = {"libstdcxx": "libstdc++.so.6", "libgcc": "libgcc_s.so.1", "libzlib": "libz.so.1"}
# Where a loader would look on this machine. Each is replaced by an absent path of its length.
HOSTS_PLACES = (b"/etc/ld.so.cache\0", b"/lib64/\0/usr/lib64/\0")
LOADER = "blind-loader"


class Sysroot:
    """One glibc release for one architecture, from the cache."""

    def __init__(self, arch: str, glibc: tuple[int, int]) -> None:
        self._subdir, self._version = conda.SUBDIRS["linux", arch], "{}.{}".format(*glibc)
        self._inside = Path(f"{arch}-conda-linux-gnu", "sysroot")
        self._prefix = cached(f"sysroots/{self._subdir}-{self._version}", self._fetch)
        self.root = self._prefix / self._inside

    def _fetch(self, prefix: Path) -> None:
        specs = [f"sysroot_{self._subdir} {self._version}.*", *RUNTIMES]
        conda.install(prefix, self._subdir, specs, self._version)
        image = next((prefix / self._inside / "lib64").glob("ld-linux*.so.*")).read_bytes()
        for place in HOSTS_PLACES:
            image = image.replace(place, place.replace(b"lib", b"no-").replace(b"etc", b"no-"))
        (prefix / LOADER).write_bytes(image)
        (prefix / LOADER).chmod(0o755)

    def gather(self, directory: Path, must_find_itself: Callable[[str], bool]) -> Path:
        """A directory of links to the libraries that every such machine has."""
        directory.mkdir()
        runtimes = (self._prefix / "lib" / name for name in RUNTIMES.values())
        for library in (*(self.root / "lib64").glob("*.so.*"), *runtimes):
            if not (must_find_itself(library.name) or os.path.lexists(directory / library.name)):
                (directory / library.name).symlink_to(library)
        return directory

    def adopt(self, program: Path, libraries: Path) -> None:
        """Make a copy of an interpreter start on this glibc: naming the loader by hand crashes."""
        if not (patchelf := shutil.which("patchelf", path=processes.search_path())):
            raise CannotCheckError("patchelf is not installed: pip install patchelf")
        loader = ["--set-interpreter", str(self._prefix / LOADER)]
        for change in (loader, ["--force-rpath", "--set-rpath", str(libraries)]):
            done = processes.run(
                [patchelf, *change, str(program)], limits.PROBE_SECONDS, os.environ
            )
            if done.status != 0:
                raise CannotCheckError(f"patchelf cannot prepare the interpreter: {done.last_line}")

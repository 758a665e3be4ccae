"""Interpreters and sysroots from conda-forge. As a program: PREFIX CACHE SUBDIR GLIBC SPEC..."""

import importlib.util
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from builddoctor.model import limits
from builddoctor.model.errors import CannotCheckError
from builddoctor.system import processes
from builddoctor.system.cache import cache_directory

SUBDIRS = {
    ("linux", "x86_64"): "linux-64",
    ("linux", "aarch64"): "linux-aarch64",
    ("windows", "x86_64"): "win-64",
}


def install(prefix: Path, subdir: str, specs: Sequence[str], glibc: str = "2.17") -> None:
    """What is chosen starts on that glibc: by default, on the oldest sysroot."""
    if importlib.util.find_spec("rattler") is None:
        raise CannotCheckError("py-rattler is not installed: pip install 'builddoctor[emulate]'")
    # In a process of its own, since rattler's threads can crash an interpreter that is exiting.
    arguments = [str(prefix), str(cache_directory() / "conda"), subdir, glibc, *specs]
    done = processes.run(
        [sys.executable, "-P", "-m", __name__, *arguments], limits.TOOL_SECONDS, os.environ
    )
    if done.status != 0:
        raise CannotCheckError(f"{specs[0]} for {subdir} cannot be fetched: {done.last_line}")


async def _install(prefix: str, cache: str, subdir: str, glibc: str, *specs: str) -> None:
    import rattler
    from rattler.package.build_string import BuildString

    linux = {"__unix": "0", "__linux": "5.14", "__glibc": glibc}
    virtual = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(x), BuildString("0")
        )
        for name, x in ({"__win": "10"} if subdir.startswith("win") else linux).items()
    ]
    records = await rattler.solve(
        [os.environ.get("BUILDDOCTOR_CONDA_CHANNEL") or "conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=Path(cache, "index")),
        platforms=[rattler.Subdir(subdir), rattler.Subdir("noarch")],
        virtual_packages=virtual,
    )
    await rattler.install(
        records,
        Path(prefix),
        cache_dir=Path(cache, "packages"),
        platform=rattler.Subdir(subdir),
        execute_link_scripts=False,
        show_progress=False,
    )


if __name__ == "__main__":
    import asyncio

    try:
        asyncio.run(_install(*sys.argv[1:]))
    except Exception as error:
        sys.stderr.write(" ".join(str(error).split()))
        sys.stderr.flush()
        os._exit(1)
    os._exit(0)

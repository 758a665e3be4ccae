"""Seeded random layouts, loaded by the emulators and by the real loaders."""

import random
import subprocess
import sys
from pathlib import Path

import pytest

from builddoctor.artifacts import inputs
from builddoctor.artifacts.scanner import Scanner
from builddoctor.binaries.facts import Format
from builddoctor.loaders.glibc import Glibc
from builddoctor.loaders.loader import Status
from builddoctor.loaders.musl import Musl
from builddoctor.loaders.site import Site
from builddoctor.platforms.systems import System
from builddoctor.system.pool import Pool
from fixtures.reading import on_linux
from fixtures.toolchain import LINUX, LINUX_32

pytestmark = on_linux
MUSL_LOADER = Path("/lib/ld-musl-x86_64.so.1")
LAYOUTS, DIRECTORIES, NAMES = 150, ["a", "b", "a/c"], [f"libpart_{n}.so" for n in "wxyz"]
LIST_MAPS = "import ctypes, sys; ctypes.CDLL(sys.argv[1]); print(open('/proc/self/maps').read())"


def random_entry(rng, directory):
    up = "/.." * len(directory.split("/"))
    plain = [f"$ORIGIN{up}/{other}" for other in DIRECTORIES]
    odd = ["$ORIGIN", f"${{ORIGIN}}{up}/b", f"$ORIGIN/gone/..{up}/a", "/nowhere", "$ORIGIN/$LIB"]
    return rng.choice(plain * 3 + odd)


def link(cc, rng, path, directory, needs):
    stubs = [cc.build(LINUX, name, "") for name in needs]
    entries = [random_entry(rng, directory) for _ in range(rng.choice([0, 2, 3, 4]))]
    flags = ["-rpath", ":".join(entries)] if entries else []
    flags.append(rng.choice(["--enable-new-dtags", "--disable-new-dtags", "--disable-new-dtags"]))
    soname = rng.choice([path.name] * 4 + [None, rng.choice(NAMES)])
    flags += ["-soname", soname] if soname else []
    path.parent.mkdir(parents=True, exist_ok=True)
    unit = cc.build(LINUX, "empty.so", "").with_name("unit.o")
    cc.zig("ld.lld", "-shared", unit, *stubs, *flags, "-o", path, cwd=path.parent)


@pytest.fixture(scope="module")
def layouts(cc, tmp_path_factory):
    roots = []
    for seed in range(LAYOUTS):
        rng, root = random.Random(seed), tmp_path_factory.mktemp("layout").resolve()
        link(cc, rng, root / "a/root.so", "a", rng.sample(NAMES, rng.randint(1, 3)))
        for name in NAMES:
            for directory in rng.sample(DIRECTORIES, rng.choice([1, 1, 2])):
                others = [other for other in NAMES if other != name]
                link(
                    cc,
                    rng,
                    root / directory / name,
                    directory,
                    rng.sample(others, rng.randint(0, 2)),
                )
        if rng.random() < 0.15:
            (root / "a" / rng.choice(NAMES)).write_bytes(
                cc.build(LINUX_32, "x.so", "").read_bytes()
            )
        roots.append(root)
    return roots


def emulated(loader, libc, root, workers):
    artifact = inputs.open_one(str(root), None)
    Scanner(workers).scan(artifact.members.values())
    site, member = Site(artifact, (), Scanner(workers)), artifact.members["a/root.so"]
    process = loader(site, System(Format.ELF, "x86_64", libc), site.own[member], member.binaries[0])
    if any(edge.status is not Status.FOUND for edge in process.edges):
        return None
    return {root / loaded.name for loaded in process.images}


def really_loaded(command, root):
    done = subprocess.run([*command, root / "a/root.so"], capture_output=True, text=True, env={})
    mapped = {Path(word).resolve() for word in done.stdout.split() if word.startswith(str(root))}
    return None if done.returncode else mapped | {root / "a/root.so"}


@pytest.mark.xdist_group("layouts")
@pytest.mark.parametrize(
    ("loader", "libc", "command"),
    [
        (Glibc, "glibc", [sys.executable, "-S", "-c", LIST_MAPS]),
        pytest.param(
            Musl,
            "musl",
            [MUSL_LOADER, "--list"],
            marks=pytest.mark.skipif(not MUSL_LOADER.exists(), reason="musl is not installed"),
        ),
    ],
)
def test_the_same_files_load_or_fail_to(layouts, loader, libc, command):
    with Pool(1) as workers:
        pairs = [(emulated(loader, libc, r, workers), really_loaded(command, r)) for r in layouts]
    assert [seed for seed, (ours, real) in enumerate(pairs) if ours != real] == []
    assert LAYOUTS / 10 < sum(real is None for _, real in pairs) < LAYOUTS * 9 / 10

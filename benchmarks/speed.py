"""builddoctor beside its peers. --quick leaves out auditwheel on torch, and the large wheels."""

import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

from benchmarks.published import fetch, fetch_matching, pins
from benchmarks.timing import CHECK, once, side_by_side
from builddoctor.engine import run
from builddoctor.model.options import Options

FLOOR = """
import hashlib, sys, zipfile
from isal import isal_zlib
zipfile.zlib = isal_zlib
zipfile.crc32 = isal_zlib.crc32
with zipfile.ZipFile(sys.argv[1]) as archive:
    for entry in archive.infolist():
        hashlib.file_digest(archive.open(entry), "sha256")
"""
PEERS = {
    "zipfile -t": [sys.executable, "-m", "zipfile", "-t"],
    "floor": [sys.executable, "-c", FLOOR],
    "auditwheel show": [sys.executable, "-m", "auditwheel", "show"],
}
WORK = [
    ("torch 2.13.0+cpu, Linux", r"torch-2\.13\.0\+cpu", ["zipfile -t", "floor"], 7),
    ("torch 2.14.1, Linux", r"torch-2\.14\.1.*manylinux", ["zipfile -t", "floor"], 5),
    ("torch 2.14.1, Windows", r"torch-2\.14\.1.*win_amd64", ["zipfile -t", "floor"], 5),
    ("torch 2.14.1, macOS", r"torch-2\.14\.1.*macosx", ["zipfile -t", "floor"], 5),
    ("vllm-xpu-kernels 0.1.16.2", r"vllm_xpu_kernels", ["zipfile -t", "floor"], 5),
    ("scipy 1.17.1, Linux", r"scipy-1\.17\.1.*manylinux", ["auditwheel show", "floor"], 3),
    ("markupsafe, Linux", r"markupsafe.*manylinux", ["auditwheel show"], 31),
]
LOADED = {"scipy": r"scipy-1\.17\.1.*manylinux", "scikit-learn": r"scikit_learn-1\.9.*manylinux"}
LARGE_BYTES = 20_000_000


def row(title, ours, peer, theirs):
    ratio = ours.seconds / theirs.seconds
    print(
        f"| {title} | {ours.seconds:.2f} s | {ours.cpu_seconds:.2f} s | {ours.megabytes:.0f} MB "
        f"| {peer} | {theirs.seconds:.2f} s | {ratio:.3f} |",
        flush=True,
    )


def load_stage(scratch):
    """Plain `check`, beside a script that imports the same modules, with and without bytecode."""
    venv.create(scratch / "venv", with_pip=True)
    python, wheels = scratch / "venv/bin/python", [*map(fetch_matching, LOADED.values())]
    subprocess.run([python, "-m", "pip", "install", "-q", *wheels], check=True)
    for title, path in zip(LOADED, wheels, strict=True):
        steps, unpacked = [], scratch / title
        run.run([path], Options(python=str(python)), steps.append)
        names = [step.split()[1] for step in steps if step.startswith("Importing ")]
        script = f"for name in {names}:\n try: __import__(name)\n except ImportError: pass"
        with zipfile.ZipFile(path) as archive:
            archive.extractall(unpacked)
        fresh = f"import sys; sys.path.insert(0, {str(unpacked)!r})\n{script}"
        commands = [[python, "-B", "-c", text] for text in (script, fresh)]
        ours, *theirs = side_by_side([[*CHECK[:-1], "--python", python, path], *commands], 5)
        for peer, cost in zip(("imports", "imports, no bytecode"), theirs, strict=True):
            row(f"{title}, loaded", ours, peer, cost)


def large_wheels():
    """One round of each finds the worst, which are then measured properly."""

    def beside_zipfile(path, rounds):
        return side_by_side([[*CHECK, path], [*PEERS["zipfile -t"], path]], rounds)

    paths = [path for path in map(fetch, pins()) if path.stat().st_size > LARGE_BYTES]
    costs = {path: beside_zipfile(path, 1) for path in paths}
    for path in sorted(paths, key=lambda x: costs[x][1].seconds / costs[x][0].seconds)[:8]:
        ours, theirs = beside_zipfile(path, 5)
        row(path.name, ours, "zipfile -t", theirs)
    print(
        f"\n{len(paths)} large wheels: at most {max(x.megabytes for x, _ in costs.values()):.0f} MB"
    )


def main(arguments):
    print(
        "| Wheel | builddoctor | CPU | Memory | Peer | Peer's time | Ratio |\n" + "|---" * 7 + "|"
    )
    for index, (title, pattern, peers, rounds) in enumerate(WORK):
        path = fetch_matching(pattern)
        once([*CHECK, path])  # fills the page cache
        ours, *theirs = side_by_side([[*c, path] for c in (CHECK, *map(PEERS.get, peers))], rounds)
        for peer, cost in zip(peers, theirs, strict=True):
            row(title, ours, peer, cost)
        if index == 0 and "--quick" not in arguments:
            row(title, ours, "auditwheel show", once([*PEERS["auditwheel show"], path]))
    with tempfile.TemporaryDirectory() as scratch:
        load_stage(Path(scratch))
    if "--quick" not in arguments:
        large_wheels()
    names = ("numpy", "scipy", "pandas", "pillow", "pyarrow", "h5py", "lxml", "matplotlib")
    twenty = [fetch(pin) for pin in pins() if pin.filename.startswith(names)][:20]
    (cost,) = side_by_side([[*CHECK, *twenty]], 3)
    print(f"\n20 wheels: {cost.seconds:.2f} s, {cost.cpu_seconds / cost.seconds:.2f} cores busy")


if __name__ == "__main__":
    main(sys.argv[1:])

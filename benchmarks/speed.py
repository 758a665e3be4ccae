"""builddoctor beside its peers. With --quick, the minutes of auditwheel on torch are left out."""

import sys

from benchmarks.published import fetch, fetch_matching, pins
from benchmarks.timing import CHECK, once, side_by_side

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
    ("torch 2.14.1, Windows", r"torch-2\.14\.1.*win_amd64", ["zipfile -t", "floor"], 5),
    ("torch 2.14.1, macOS", r"torch-2\.14\.1.*macosx", ["zipfile -t", "floor"], 5),
    ("scipy 1.17.1, Linux", r"scipy-1\.17\.1.*manylinux", ["auditwheel show", "floor"], 3),
    ("markupsafe, Linux", r"markupsafe.*manylinux", ["auditwheel show"], 31),
]


def row(title, ours, peer, theirs):
    ratio = ours.seconds / theirs.seconds
    print(
        f"| {title} | {ours.seconds:.2f} s | {ours.cpu_seconds:.2f} s | {ours.megabytes:.0f} MB "
        f"| {peer} | {theirs.seconds:.2f} s | {ratio:.3f} |",
        flush=True,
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
    names = ("numpy", "scipy", "pandas", "pillow", "pyarrow", "h5py", "lxml", "matplotlib")
    twenty = [fetch(pin) for pin in pins() if pin.filename.startswith(names)][:20]
    (cost,) = side_by_side([[*CHECK, *twenty]], 3)
    print(f"\n20 wheels: {cost.seconds:.2f} s, {cost.cpu_seconds / cost.seconds:.2f} cores busy")


if __name__ == "__main__":
    main(sys.argv[1:])

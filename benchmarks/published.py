"""Published wheels, pinned by hash in published.txt, and downloaded once through pip."""

import hashlib
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from builddoctor.system.cache import cache_directory

LIST = Path(__file__).with_name("published.txt")
HEADING = "# File name, SHA-256, then the expected errors (E) and warnings (W).\n"


class Pin(NamedTuple):
    filename: str
    sha256: str
    expected: tuple[str, ...]


def pins():
    rows = (line.split() for line in LIST.read_text().splitlines() if not line.startswith("#"))
    return [Pin(filename, sha256, tuple(expected)) for filename, sha256, *expected in rows]


def save(updated):
    lines = (" ".join([pin.filename, pin.sha256, *pin.expected]) + "\n" for pin in updated)
    LIST.write_text(HEADING + "".join(lines))


def fetch_matching(pattern):
    return fetch(next(pin for pin in pins() if re.match(pattern, pin.filename)))


def fetch(pin):
    path = cache_directory() / "published" / pin.filename
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    name, version, *_, pythons, abis, platforms = pin.filename.removesuffix(".whl").split("-")
    python = pythons.split(".")[-1][2:]
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        Path(scratch, "pin.txt").write_text(f"{name}=={version} --hash=sha256:{pin.sha256}")
        options = ["--no-deps", "--only-binary=:all:", "--ignore-requires-python", "-qr", "pin.txt"]
        options += [f"--python-version={python if len(python) > 1 else 311}", f"--abi={abis}"]
        options += [f"--platform={platforms.split('.')[0]}"]
        subprocess.run([sys.executable, "-m", "pip", "download", *options], cwd=scratch, check=True)
        with Path(scratch, pin.filename).open("rb") as file:
            assert hashlib.file_digest(file, "sha256").hexdigest() == pin.sha256
        Path(scratch, pin.filename).rename(path)
    return path

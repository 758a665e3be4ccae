"""Make the index of torch's published wheels, in builddoctor/platforms/data.

python tools/torch_index.py DIRECTORY

Each wheel is downloaded with pip, read and deleted. What was read stays in DIRECTORY, so that a
later run fetches only the new releases.
"""

import itertools
import json
import re
import subprocess
import sys
import tempfile
import zipfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import zstandard
from packaging.version import Version

from builddoctor.binaries.parsing import parse
from builddoctor.platforms.file_patterns import is_named_like_binary, stem
from builddoctor.platforms.providers import CXX_RUNTIME, TORCH, provider_of
from builddoctor.platforms.torch_index import index_path

FIRST, MINORS = Version("2.1"), range(8, 17)
LINUX = ("manylinux_2_28", "manylinux2014", "manylinux1")
PLATFORMS = {
    ("linux", "x86_64"): [f"{name}_x86_64" for name in LINUX],
    ("linux", "aarch64"): [f"{name}_aarch64" for name in LINUX],
    ("macos", "aarch64"): ["macosx_30_0_arm64"],
    ("macos", "x86_64"): ["macosx_30_0_x86_64"],
    ("windows", "x86_64"): ["win_amd64"],
}
# Local to a function or a file, or made from a lambda: whoever uses one has compiled it too.
NEVER_IMPORTED = re.compile(r"^_Z(GV|T[ISV]N?)?Z|_GLOBAL__N_|__nv_h?dl_|EUl\w*?E\d*_")


def pip(platform, minor, *arguments):
    command = [sys.executable, "-m", "pip", *arguments, "--only-binary=:all:"]
    command += [f"--python-version=3.{minor}", *(f"--platform={x}" for x in PLATFORMS[platform])]
    return subprocess.run(command, capture_output=True, text=True)


def releases(platform):
    """For each version, the minor versions of Python for which it has a wheel."""
    found = defaultdict(list)
    for minor in MINORS:
        said = pip(platform, minor, "index", "versions", "torch").stdout
        for version in map(Version, re.findall(r"(?<= )\d[\w.+]*", said.partition("\n")[2])):
            is_listed = version >= FIRST and not version.local and minor not in found[version]
            found[version] += [minor] * is_listed
    return {str(version): minors for version, minors in sorted(found.items()) if minors}


def read_wheel(path):
    facts = {"libraries": {}, "exports": {}, "gpus": set()}
    with zipfile.ZipFile(path) as wheel:
        cuda = re.search(rb"""(?m)^cuda\b.*= *['"]([\d.]+)""", wheel.read("torch/version.py"))
        for name in filter(is_named_like_binary, wheel.namelist()):
            if provider_of(name) is not TORCH or not name.startswith("torch/lib/"):
                facts["libraries"].setdefault(stem(name), [])
                continue
            extracted = Path(wheel.extract(name, path.parent))
            with extracted.open("rb") as file:
                (binary,) = parse(file)
            extracted.unlink()
            facts["libraries"][stem(name)] = sorted(map(stem, binary.needed_names))
            facts["exports"][stem(name)] = sorted(binary.exports.all)
            facts["gpus"] |= set(map(str, binary.gpu_code))
    return facts | {"cuda": cuda and cuda[1].decode(), "gpus": sorted(facts["gpus"])}


def facts_of(directory, platform, version, minor):
    kept = directory / f"{'-'.join(platform)}-{version}.json"
    if not kept.exists():
        with tempfile.TemporaryDirectory(dir=directory) as scratch:
            done = pip(
                platform, minor, "download", "--no-deps", "-d", scratch, f"torch==={version}"
            )
            assert done.returncode == 0, done.stderr
            kept.write_text(json.dumps(read_wheel(next(Path(scratch).glob("*.whl")))))
    return kept


def write_index(system, builds):
    """The format is described where it is read, in platforms/torch_index.py."""
    symbols, rows = defaultdict(lambda: defaultdict(int)), []
    for bit, (row, kept) in enumerate(builds):
        facts = json.loads(kept.read_text())
        exports = facts.pop("exports")
        for library, names in exports.items():
            for name in itertools.filterfalse(NEVER_IMPORTED.search, names):
                symbols[name][library] |= 1 << bit
        own = facts["libraries"]
        facts["libraries"] = {x: [y for y in own[x] if y in own] for x in sorted(own)}
        is_new = any("__cxx11" in name for name in exports["c10"] if name.startswith("_ZN3c10"))
        rows.append(row | facts | {"cxx11_abi": is_new if system == "linux" else None})
    homes = {}
    lines = [
        f"{name} {homes.setdefault(tuple(sorted(symbols[name].items())), len(homes))}"
        for name in sorted(symbols)
        if not CXX_RUNTIME.owns(name) and name.isascii() and " " not in name
    ]
    heading = json.dumps({"builds": rows, "homes": list(map(dict, homes))})
    index_path(system).write_bytes(
        zstandard.compress("\n".join([heading, *lines, ""]).encode(), 19)
    )


def main(directory):
    directory.mkdir(parents=True, exist_ok=True)
    systems = defaultdict(list)
    with ProcessPoolExecutor() as pool:
        for platform, found in zip(PLATFORMS, pool.map(releases, PLATFORMS), strict=True):
            for version, minors in found.items():
                minor = min(minors, key=lambda x: abs(x - 11))
                row = {"version": version, "arch": platform[1], "pythons": minors}
                systems[platform[0]].append(
                    (row, pool.submit(facts_of, directory, platform, version, minor))
                )
    for system, builds in systems.items():
        write_index(system, [(row, kept.result()) for row, kept in builds])
        print(system, len(builds), "builds in", index_path(system).stat().st_size, "bytes")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

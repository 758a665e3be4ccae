"""Regenerate the symbol lists in builddoctor/platforms/data from real binaries.

python tools/symbol_lists.py libc ABILISTS LIB...   zig's glibc abilists; glibc's libraries and musl
python tools/symbol_lists.py glibc ABILISTS         the same abilists
python tools/symbol_lists.py musl LIBRARY STUB      musl's library, and the libc.S that zig ships
python tools/symbol_lists.py libsystem STUB         the libSystem.tbd that zig ships
python tools/symbol_lists.py windows                with delvewheel installed
python tools/symbol_lists.py cpython 8=EXE 13t=EXE  each CPython 3's executable or libpython
"""

import io
import re
import sys
import textwrap
from collections import defaultdict
from pathlib import Path

from builddoctor.binaries.parsing import parse
from builddoctor.platforms.interpreter import PYTHON_SYMBOL

DATA = Path(__file__).parent.parent / "builddoctor" / "platforms" / "data"
OPTIONAL = {"rt": "librt.so.1", "resolv": "libresolv.so.2"}
# Those with another suffix, and those of Windows 10 for x86-64 alone.
ALSO_IN_WINDOWS = (
    "bthprops.cpl d3d8 dxcore hhctrl.ocx icu olepro32 riched32 winhvemulation winhvplatform"
)


def exports(path):
    with open(path, "rb") as file:
        return parse(file)[0].exports.all


def glibc_entries(path):
    """Each symbol, with a library that has it and a version, and the targets."""
    data = io.BytesIO(Path(path).read_bytes())

    def byte():
        return data.read(1)[0]

    def text():
        return bytes(iter(byte, 0)).decode()

    def until_high_bit(is_last):
        found = [byte()]
        while bool(found[-1] & 0x80) != is_last:
            found.append(byte())
        return [number & 0x7F for number in found]

    libraries = [text() for _ in range(byte())]
    versions = [tuple(data.read(3)) for _ in range(byte())]
    targets = [text() for _ in range(byte())]
    for has_size in (False, True, True):  # functions, objects and thread-local objects
        name = None
        for _ in range(int.from_bytes(data.read(2), "little")):
            name = name or text()
            mask = sum(part << 7 * n for n, part in enumerate(until_high_bit(False)))
            if has_size:
                until_high_bit(False)
            library = byte()
            where = [target for n, target in enumerate(targets) if mask >> n & 1]
            for index in until_high_bit(True):
                yield name, libraries[library & 0x1F], versions[index][:2], where
            name = None if library & 0x80 else name


def libc(paths):
    names = {name for name, *_ in glibc_entries(paths[0])}
    names |= {name for path in paths[1:] for name in exports(path) if not name.startswith("_ZGV")}
    yield "# What glibc and musl export."
    yield from textwrap.wrap(" ".join(sorted(name for name in names if "." not in name)), 100)


def glibc(paths):
    seen, groups = defaultdict(list), defaultdict(list)
    for name, library, version, targets in glibc_entries(paths[0]):
        if "x86_64-linux-gnu" in targets:
            seen[name].append((version, library))
    for name, found in sorted(seen.items()):
        homes = {library for version, library in found if version < (2, 17)}
        # These were in libresolv and libanl before, under names that the lists lack.
        is_moved = name.startswith(("res_", "dn_", "gai_", "getaddrinfo_a"))
        if (first := min(found)[0]) > (2, 5) and not is_moved:
            groups["{}.{}".format(*first)].append(name)
        # Python itself links the other libraries, and 2.17 moved the clocks.
        if len(homes) == 1 and homes <= OPTIONAL.keys() and ((2, 17), "c") not in found:
            groups[OPTIONAL[homes.pop()]].append(name)
    yield "# A glibc release, or a library before 2.34, then the names that came with it on x86-64."
    for key, names in sorted(groups.items()):
        yield from (f"{key} {line}" for line in textwrap.wrap(" ".join(names), 400))


def musl(paths):
    stub = re.findall(r"(?m)^(?:\.globl|\.weak|WEAK\w+) (\w+)", Path(paths[1]).read_text())
    yield "# What musl exports, in any version up to zig's."
    yield from textwrap.wrap(" ".join(sorted({*exports(paths[0]), *stub})), 100)


def libsystem(paths):
    lists = re.findall(r"symbols: +\[(.*?)\]", Path(paths[0]).read_text(), re.DOTALL)
    names = set(re.findall(r"(?<![\w$])_([\w$]+)", " ".join(lists)))
    yield "# What macOS's libSystem exports, without the leading underscore."
    yield from textwrap.wrap(" ".join(sorted(names)), 100)


def windows(_):
    from delvewheel import _dll_list as found

    # The list for x86-64 is of Windows 7, and that for Arm of Windows 10.
    names = {
        name.removesuffix(".dll") for name in found.ignore_names_x64 | found.ignore_names_arm64
    }
    names.remove("libcrypto")  # OpenSSH's own LibreSSL, which is no part of the API
    yield "# The DLLs in System32 on Microsoft's installation discs, by delvewheel's survey."
    yield from textwrap.wrap(
        " ".join(sorted(names | {*ALSO_IN_WINDOWS.split()})), 100, break_on_hyphens=False
    )


def cpython(arguments):
    minors, groups = defaultdict(list), defaultdict(list)
    for minor, path in (argument.split("=", 1) for argument in arguments):
        for name in filter(PYTHON_SYMBOL.match, exports(path)):
            minors[name].append(minor)
    for name in sorted(minors):
        groups[",".join(minors[name])].append(name)
    yield "# Builds of CPython 3, then names that exactly those export on Linux."
    for versions, names in sorted(groups.items()):
        yield from (f"{versions} {line}" for line in textwrap.wrap(" ".join(names), 400))


LISTS = {item.__name__: item for item in (libc, glibc, musl, libsystem, windows, cpython)}
if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    heading, *lines = LISTS[name](arguments)
    text = "\n".join([heading, "# Made by tools/symbol_lists.py.", *lines, ""])
    (DATA / f"{name}.txt").write_text(text, encoding="utf-8")

"""Regenerate the symbol lists in builddoctor/platforms/data from real binaries.

python tools/symbol_lists.py libc LIBRARY...        glibc's and musl's libraries
python tools/symbol_lists.py musl LIBRARY STUB      musl's library, and the libc.S that zig ships
python tools/symbol_lists.py libsystem STUB         the libSystem.tbd that zig ships
python tools/symbol_lists.py windows                with delvewheel installed
python tools/symbol_lists.py cpython 8=EXE 9=EXE... each CPython 3's executable or libpython
"""

import re
import sys
import textwrap
from collections import defaultdict
from pathlib import Path

from builddoctor.binaries.parsing import parse
from builddoctor.platforms.interpreter import PYTHON_SYMBOL

DATA = Path(__file__).parent.parent / "builddoctor" / "platforms" / "data"


# Those with another suffix, and those of Windows 10 for x86-64 alone.
ALSO_IN_WINDOWS = (
    "bthprops.cpl d3d8 dxcore hhctrl.ocx icu olepro32 riched32 winhvemulation winhvplatform"
)


def exports(path):
    with open(path, "rb") as file:
        return parse(file)[0].exports.all


def libc(paths):
    names = {name for path in paths for name in exports(path) if not name.startswith("__")}
    yield "# What glibc and musl export, but for names that start with two underscores."
    yield from textwrap.wrap(" ".join(sorted(name for name in names if "." not in name)), 100)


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
    yield "# Minor versions of CPython 3, then names that exactly those export on Linux."
    for versions, names in sorted(groups.items()):
        yield from (f"{versions} {line}" for line in textwrap.wrap(" ".join(names), 400))


LISTS = {item.__name__: item for item in (libc, musl, libsystem, windows, cpython)}
if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    heading, *lines = LISTS[name](arguments)
    text = "\n".join([heading, "# Made by tools/symbol_lists.py.", *lines, ""])
    (DATA / f"{name}.txt").write_text(text, encoding="utf-8")

"""Regenerate the symbol lists in builddoctor/platforms/data from real binaries.

python tools/symbol_lists.py libc LIBRARY...        glibc's and musl's libraries
python tools/symbol_lists.py cpython 8=EXE 9=EXE... each CPython 3's executable or libpython
"""

import sys
import textwrap
from collections import defaultdict
from pathlib import Path

from builddoctor.binaries.parsing import parse
from builddoctor.platforms.interpreter import PYTHON_SYMBOL

DATA = Path(__file__).parent.parent / "builddoctor" / "platforms" / "data"


def exports(path):
    with open(path, "rb") as file:
        return parse(file)[0].exports.all


def libc(paths):
    names = {name for path in paths for name in exports(path) if not name.startswith("__")}
    yield "# What glibc and musl export, but for names that start with two underscores."
    yield from textwrap.wrap(" ".join(sorted(name for name in names if "." not in name)), 100)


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


if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    heading, *lines = {"libc": libc, "cpython": cpython}[name](arguments)
    text = "\n".join([heading, "# Made by tools/symbol_lists.py.", *lines, ""])
    (DATA / f"{name}.txt").write_text(text, encoding="utf-8")

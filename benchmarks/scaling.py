"""How the time grows with ten times the members, binaries, symbols or headers."""

import tempfile
from pathlib import Path

from benchmarks.timing import CHECK, side_by_side
from fixtures.projects import extension_path, with_library
from fixtures.toolchain import LINUX, Toolchain
from fixtures.wheels import make_wheel

HEADER = """#pragma once
#include <ostream>
#include "pkg/h{before}.h"
struct T{n} {{ long value; operator float() const; }};
inline std::ostream &operator<<(std::ostream &out, const T{n} &t) {{ return out << t.value; }}
"""


def members(cc, count):
    return {f"pkg/d{n % 100}/m{n}.py": f"value = {n}\n" for n in range(count)}


def binaries(cc, count):
    files = with_library(cc, rpath=["/build"])
    extension = files[extension_path()]
    return files | {f"pkg/d{n}/{extension.name}": extension for n in range(count)}


def symbols(cc, count):
    """The extension imports them all, and the library has lost every tenth."""
    names = [f"_ZN4core{len(str(n)) + 1}f{n}Ei" for n in range(count)]
    kept = (name for n, name in enumerate(names) if n % 10)
    core = cc.library(LINUX, "core", "".join(f"EXPORT int {name};\n" for name in kept))
    source = "".join(f"extern int {name};\n" for name in names)
    source += f"EXPORT void *use[] = {{{','.join('&' + name for name in names)}}};"
    extension = cc.extension(LINUX, source=source, links=[core], rpath=["$ORIGIN"])
    return {extension_path(): extension, "pkg/libcore.so": core}


def headers(cc, count):
    return {f"pkg/include/pkg/h{n}.h": HEADER.format(n=n, before=n // 2) for n in range(count)}


def crowd(cc, count):
    """So many extensions, each of which needs so many libraries."""
    library = cc.library(LINUX, "c000", "int x;").read_bytes()
    names = [f"libc{n:03}.so" for n in range(count)]
    made = {name: library.replace(b"libc000.so", name.encode()) for name in names}
    for name, data in made.items():
        Path(cc.root, name).write_bytes(data)
    links = [Path(cc.root, name) for name in names]
    extension = cc.extension(LINUX, "e000", links=links, rpath=["$ORIGIN/lib"]).read_bytes()
    modules = (f"e{n:03}" for n in range(count))
    files = {f"pkg/{x}.so": extension.replace(b"e000", x.encode()) for x in modules}
    return files | {f"pkg/lib/{name}": data for name, data in made.items()}


def main():
    print("\n| Ten times the | From | Time | Then | Growth |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        cc = Toolchain(scratch)
        for make, count in (
            (members, 10_000),
            (binaries, 500),
            (symbols, 20_000),
            (headers, 2_000),
        ):
            wheels = [make_wheel(Path(scratch, str(n)), make(cc, n)) for n in (count, 10 * count)]
            few, many = (cost.seconds for cost in side_by_side([[*CHECK, w] for w in wheels], 3))
            print(
                f"| {make.__name__} | {count:,} | {few:.2f} s | {many:.2f} s | {many / few:.1f} |"
            )
        (cost,) = side_by_side([[*CHECK, make_wheel(Path(scratch), crowd(cc, 400))]], 3)
        print(f"\n400 extensions by 400 libraries: {cost.seconds:.2f} s, {cost.megabytes:.0f} MB")


if __name__ == "__main__":
    main()

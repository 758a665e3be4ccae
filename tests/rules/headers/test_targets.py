import re

import pytest

from builddoctor.model.errors import UsageError
from builddoctor.platforms.targets import TARGETS, target_named


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("armv7l-linux", "armv7-linux"),
        ("macos-arm64", "aarch64-macos"),
        ("Windows-AMD64", "x86_64-windows"),
        ("x86_64-unknown-linux-gnu", "x86_64-linux"),
        ("aarch64-apple-darwin", "aarch64-macos"),
    ],
)
def test_common_spellings(spelling, name):
    assert target_named(spelling).name == name


def test_misspelling_gets_the_nearest_name():
    with pytest.raises(UsageError, match="did you mean 'armv7-linux'"):
        target_named("armv7-linx")


@pytest.mark.parametrize("target", TARGETS.values(), ids=list(TARGETS))
def test_table_agrees_with_clang(target, judge):
    lines = ["#include <limits.h>", "#include <stddef.h>", "#include <stdint.h>"]
    for spelling, (name, size) in target.types.items():
        if spelling not in ("*", "ssize_t"):
            lines.append(f"static_assert(sizeof({spelling}) == {size});")
        if "int64" in spelling:
            lines.append(f"static_assert(__is_same({spelling}, {name}));")
    # The rest come from a C library, a build system or Python.h.
    from_elsewhere = re.compile("GLIBC|BIONIC|WORDSIZE|^WIN|^SIZEOF|LONG_BIT|apple_build|gnu_linux")
    for macro, value in target.macros.items():
        # The table has Microsoft's compiler, and Clang defines more than that does.
        if not from_elsewhere.search(macro) and (value or target.os != "windows"):
            lines.append(f"#if{'' if value is None else 'n'}def {macro}\n#error {macro}\n#endif")
    assert not judge.compile(judge.lay_out({"t": "\n".join(lines)}), "t", target.triple)

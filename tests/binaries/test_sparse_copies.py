"""Leaving a big binary's code out of its temporary copy changes no verdict."""

import io
import random
import zipfile

import pytest

from builddoctor.binaries.sparse import LeftOutError, SparseCopy
from fixtures.gpu import embedding, fatbin
from fixtures.projects import extension_path
from fixtures.reading import verdicts
from fixtures.toolchain import LINUX, MACOS, WINDOWS

MUCH_CODE = '__asm__(".text\\n.space 40000000, 0x90\\n");\n'
# What GCC's crtfastmath.o holds.
FLUSHING = """__asm__(".text\\nflush: stmxcsr -4(%rsp)\\n"
"orl $0x8040, -4(%rsp)\\nldmxcsr -4(%rsp)\\nret\\n"
".section .init_array,\\"aw\\"\\n.quad flush\\n.text\\n");\n"""


def test_what_was_kept_reads_back_and_nothing_else_does():
    rng = random.Random(1)
    data, kept = rng.randbytes(4000), set()

    def sieve(offset, chunk):
        for start in sorted(rng.sample(range(len(chunk)), 3)):
            kept.update(range(offset + start, offset + min(start + 30, len(chunk))))
            yield start, start + 30

    copy = SparseCopy(io.BytesIO(), sieve)
    for offset in range(0, len(data), 100):
        copy.append(data[offset : offset + 100])
    for offset in range(len(data) - 8):
        copy.seek(offset)
        if kept.issuperset(range(offset, offset + 8)):
            assert copy.read(8) == data[offset : offset + 8]
        else:
            with pytest.raises(LeftOutError):
                copy.read(8)


@pytest.mark.parametrize(
    ("target", "middle", "expected"),
    [
        (LINUX, FLUSHING, {"fast-math": "warning"}),
        (LINUX, "", {}),
        (MACOS, "", {}),
        (WINDOWS, "", {}),
    ],
    ids=["fast-math", "elf", "macho", "pe"],
)
def test_a_big_binary(cc, wheel, check, target, middle, expected):
    extension = cc.extension(target, source=MUCH_CODE + middle + MUCH_CODE)
    built = wheel(
        {extension_path(target): extension}, platform=target.tag, method=zipfile.ZIP_STORED
    )
    assert verdicts(check(built)) == expected


def test_a_changed_page_in_code_that_is_left_out(cc, wheel, check):
    data = bytearray(cc.extension(MACOS, source=MUCH_CODE * 2).read_bytes())
    data[60_000_000] ^= 1
    built = wheel(
        {extension_path(MACOS): bytes(data)}, platform=MACOS.tag, method=zipfile.ZIP_STORED
    )
    assert "1 of its" in check(built).findings[0].message


def test_a_wrong_guess_is_mended_by_a_whole_copy(cc, wheel, check, tmp_path):
    script = tmp_path / "script"
    script.write_text(
        "SECTIONS { .text : { *(.text) } .nv_fatbin : { *(.nv_fatbin) } .more : { *(.more) } }"
    )
    source = (
        MUCH_CODE
        + embedding(fatbin("sm_80"))
        + MUCH_CODE.replace(".text", '.section .more,\\"ax\\"')
    )
    library = cc.library(LINUX, "k", source, ldflags=["--no-rosegment", f"--script={script}"])
    built = wheel({"pkg/libk.so": library}, method=zipfile.ZIP_STORED)
    assert check(built).artifacts[0].gpu_code == {"pkg/libk.so": ("sm_80",)}

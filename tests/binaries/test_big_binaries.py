"""A binary too big to be parsed in memory is read from a temporary copy."""

import zipfile

import pytest

from fixtures.gpu import embedding, fatbin
from fixtures.projects import extension_path
from fixtures.reading import verdicts
from fixtures.toolchain import LINUX, MACOS, WINDOWS

MUCH_CODE = '__asm__(".text\\n.space 40000000, 0x90\\n");\n'
# What GCC's crtfastmath.o holds.
FLUSHING = """__asm__(".text\\nflush: stmxcsr -4(%rsp)\\n"
"orl $0x8040, -4(%rsp)\\nldmxcsr -4(%rsp)\\nret\\n"
".section .init_array,\\"aw\\"\\n.quad flush\\n.text\\n");\n"""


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


def test_a_changed_page_far_into_the_code(cc, wheel, check):
    data = bytearray(cc.extension(MACOS, source=MUCH_CODE * 2).read_bytes())
    data[60_000_000] ^= 1
    built = wheel(
        {extension_path(MACOS): bytes(data)}, platform=MACOS.tag, method=zipfile.ZIP_STORED
    )
    assert "1 of its" in check(built).findings[0].message


def test_gpu_code_in_the_executable_segment(cc, wheel, check, tmp_path):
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

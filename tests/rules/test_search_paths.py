import struct

import pytest

from fixtures.projects import extension_path, with_library
from fixtures.reading import only, paths, verdicts
from fixtures.toolchain import LINUX, MACOS, MACOS_INTEL, MUSL


@pytest.mark.parametrize(
    ("target", "entry", "expected"),
    [
        (LINUX, "/home/ci/build", {"rpath-absolute": "warning"}),
        (MACOS, "/Users/ci/build", {"rpath-absolute": "warning"}),
        (MACOS, "/usr/lib/swift", {}),
        (LINUX, "", {"rpath-relative": "warning"}),
        (LINUX, "lib", {"rpath-relative": "warning"}),
        (LINUX, "RIGIN/lib", {"rpath-relative": "warning"}),
        (MACOS, "$ORIGIN/lib", {"rpath-relative": "warning"}),
        (LINUX, "${ORIGIN}/..", {}),
        (LINUX, "$ORIGIN/../lib64", {"rpath-dead": "note"}),
        (MACOS, "@loader_path/gone", {"rpath-dead": "note"}),
        (LINUX, "$ORIGIN/../../build/lib", {"rpath-dead": "warning"}),
        (LINUX, "$ORIGIN/lib", {"rpath-duplicate": "note"}),
        (MUSL, "$ORIGIN/$LIB", {"rpath-dead": "warning", "library-unreachable": "error"}),
    ],
)
def test_entries(cc, wheel, check, target, entry, expected):
    files = with_library(cc, target, rpath=[f"{target.origin}/lib", entry])
    assert verdicts(check(wheel(files, platform=target.tag))) == expected


@pytest.mark.parametrize(("sdk", "severity"), [(15, "warning"), (26, "error")])
def test_a_repeated_lc_rpath_is_fatal_from_sdk_26(cc, wheel, check, sdk, severity):
    files = with_library(cc, MACOS_INTEL, rpath=["@loader_path/lib", "@loader_path/two"])
    path = extension_path(MACOS_INTEL)
    data = bytearray(files[path].read_bytes().replace(b"_path/two", b"_path/lib"))
    build_version = data.index(struct.pack("<II", 1, 11 << 16))
    struct.pack_into("<I", data, build_version + 8, sdk << 16)
    report = check(wheel(files | {path: bytes(data)}, platform=MACOS_INTEL.tag))
    assert verdicts(report) == {"rpath-duplicate": severity}


def test_one_stray_entry_in_many_files_is_one_finding(cc, wheel, check):
    tool = cc.program(LINUX, "tool", rpath=["/lib/intel64", "/lib/win-x64"])
    finding = only(check(wheel({f"pkg/bin/t{n}": tool for n in range(9)})), "rpath-absolute")
    assert len(paths(finding)) == 9
    assert list(finding.details["entries"]) == ["/lib/intel64", "/lib/win-x64"]

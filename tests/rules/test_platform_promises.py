import shutil
import struct
import subprocess

import pytest

from fixtures.projects import extension_path, needing, with_library
from fixtures.reading import dlopen_error, on_linux, only, verdicts
from fixtures.toolchain import (
    LINUX,
    LINUX_32,
    LINUX_ARM,
    MACOS,
    MACOS_INTEL,
    MUSL,
    WINDOWS,
    WINDOWS_ARM,
    Target,
    universal,
)


def lone(cc, target, name=None, **options):
    return {name or extension_path(target): cc.extension(target, **options)}


@pytest.mark.parametrize(
    ("built", "tagged"),
    [
        (LINUX_ARM, LINUX),
        (LINUX_32, LINUX),
        (MACOS_INTEL, MACOS),
        (WINDOWS, WINDOWS_ARM),
        (LINUX, MACOS),
    ],
)
def test_an_extension_for_another_machine(cc, wheel, check, built, tagged):
    assert verdicts(check(wheel(lone(cc, built), platform=tagged.tag))) == {
        "wrong-architecture": "error"
    }
    assert verdicts(check(wheel(lone(cc, tagged), platform=tagged.tag))) == {}


def test_universal2_promises_both_slices(cc, wheel, check):
    intel, arm = cc.extension(MACOS_INTEL), cc.extension(MACOS)
    tag, path = "macosx_11_0_universal2", extension_path(MACOS)
    assert "arm64" in only(check(wheel({path: intel}, platform=tag)), "wrong-architecture").message
    assert verdicts(check(wheel({path: universal(intel, arm)}, platform=tag))) == {}


def test_a_foreign_library_is_an_error_if_needed_and_a_helper_a_note(cc, wheel, check):
    files = with_library(cc)
    helper = {"pkg/attach": cc.program(LINUX_32, "attach")}
    assert verdicts(check(wheel(files | helper))) == {"wrong-architecture": "note"}
    foreign = {"pkg/lib/libcore.so": cc.library(LINUX_ARM, "core")}
    assert verdicts(check(wheel(files | foreign))) == {"wrong-architecture": "error"}


def test_a_search_of_the_system_opens_no_foreign_library(cc, wheel, check):
    def severity(argument):
        code = f"import ctypes.util, os\nctypes.CDLL({argument})"
        files = {"pkg/__init__.py": code, "pkg/audio-files/libaudio.so": cc.library(LINUX, "audio")}
        report = check(wheel(lone(cc, WINDOWS) | files, platform=WINDOWS.tag))
        return verdicts(report)["wrong-architecture"]

    assert severity("ctypes.util.find_library('audio')") == "note"
    assert severity("os.path.dirname(__file__) + '/audio-files/libaudio.so'") == "error"


def test_pure_wheels(cc, wheel, check):
    def report(files):
        return verdicts(check(wheel(files, platform="any", python="py3-none")))

    assert report(lone(cc, LINUX)) == {"native-in-pure-wheel": "error"}
    assert report(lone(cc, LINUX) | {"pkg/ext.py": ""}) == {"native-in-pure-wheel": "warning"}
    assert (
        report({f"pkg/{t.tag}.exe": cc.program(t, "a.exe") for t in (WINDOWS, WINDOWS_ARM)}) == {}
    )


@pytest.mark.parametrize(
    ("libc", "right", "wrong"), [("libc.so.6", LINUX, MUSL), ("libc.so", MUSL, LINUX)]
)
def test_the_c_library_must_be_the_tags(cc, wheel, check, libc, right, wrong):
    (extension,) = needing(cc, right, libc).values()
    files = {"pkg/ext.so": extension}
    assert verdicts(check(wheel(files, platform=right.tag), family="abi")) == {}
    assert verdicts(check(wheel(files, platform=wrong.tag), family="abi")) == {
        "wrong-libc": "error"
    }


@pytest.mark.parametrize(
    ("library", "version", "too_old", "enough"),
    [
        ("libc.so.6", "GLIBC_2.34", "manylinux_2_28", "manylinux_2_34"),
        ("libc.so.6", "GLIBC_2.14", "manylinux1", "manylinux_2_14"),
        ("libstdc++.so.6", "GLIBCXX_3.4.29", "manylinux_2_28", "manylinux_2_34"),
        ("libstdc++.so.6", "CXXABI_1.3.8", "manylinux2014", "manylinux_2_24"),
    ],
)
def test_symbol_versions(cc, wheel, check, tmp_path, library, version, too_old, enough):
    (tmp_path / "map").write_text(f"{version} {{ global: used; }};")
    source, flags = "EXPORT int used(void) { return 1; }", [f"--version-script={tmp_path / 'map'}"]
    files = lone(cc, LINUX, calls=["used"], links=[cc.build(LINUX, library, source, ldflags=flags)])
    finding = only(check(wheel(files, platform=f"{too_old}_x86_64")), "platform-too-new")
    assert version in finding.message
    assert f"{enough}_x86_64" in finding.fix
    assert verdicts(check(wheel(files, platform=f"{enough}_x86_64"))) == {}


def test_the_macos_target(cc, wheel, check):
    files = lone(cc, Target("aarch64-apple-macos13", "", MACOS.extension_suffix))
    assert verdicts(check(wheel(files, platform=MACOS.tag))) == {"platform-too-new": "warning"}
    assert verdicts(check(wheel(files, platform="macosx_13_0_arm64"))) == {}


def test_an_executable_stack(cc, wheel, check):
    files = lone(cc, LINUX, ldflags=["-z", "execstack"])
    assert verdicts(check(wheel(files))) == {"executable-stack": "error"}


def test_segments_must_suit_the_largest_page(cc, wheel, check):
    for size, expected in ((4096, {"segment-alignment": "warning"}), (65536, {})):
        files = lone(cc, LINUX_ARM, ldflags=["-z", f"max-page-size={size}"])
        assert verdicts(check(wheel(files, platform=LINUX_ARM.tag))) == expected


@on_linux
def test_a_shifted_segment_does_not_load(cc, wheel, check):
    data = bytearray(cc.extension(LINUX).read_bytes())
    text = next(at for at in range(64, 600, 56) if struct.unpack_from("<II", data, at) == (1, 5))
    struct.pack_into("<Q", data, text + 8, struct.unpack_from("<Q", data, text + 8)[0] + 8)
    built = wheel({extension_path(): bytes(data)})
    assert "aligned" in dlopen_error(built, extension_path())
    assert verdicts(check(built)) == {"segment-alignment": "error"}


def test_signatures(cc, wheel, check):
    signed = cc.extension(MACOS).read_bytes()
    command = struct.pack("<II", 0x1D, 16)
    for data, words in (
        (signed.replace(b"libSystem.B", b"libSystem.C"), "stale"),
        (signed.replace(command, struct.pack("<II", 0x2B, 16), 1), "no code signature"),
    ):
        report = check(wheel({extension_path(MACOS): data}, platform=MACOS.tag))
        assert words in only(report, "code-signature").message


@on_linux
def test_fast_math_is_found_in_a_stripped_library(wheel, check, tmp_path):
    gcc = shutil.which("gcc") or pytest.skip("needs gcc")
    startup = subprocess.check_output([gcc, "-print-file-name=crtfastmath.o"], text=True).strip()
    (tmp_path / "a.c").write_text("int one(void) { return 1; }")
    for objects, expected in (([startup], {"fast-math": "warning"}), ([], {})):
        subprocess.run(
            [gcc, "-shared", "-s", "a.c", *objects, "-o", "a.so"], cwd=tmp_path, check=True
        )
        assert verdicts(check(wheel({"pkg/liba.so": tmp_path / "a.so"}))) == expected


@pytest.mark.parametrize(
    ("target", "python", "suffix", "right"),
    [
        (LINUX, "cp310-abi3", ".cpython-310-x86_64-linux-gnu.so", False),
        (LINUX, "cp310-abi3", ".abi3.so", True),
        (LINUX, "py3-none", ".cpython-311-x86_64-linux-gnu.so", False),
        (LINUX, "cp312-cp312", ".cpython-311-x86_64-linux-gnu.so", False),
        (LINUX, "cp313-cp313t", ".cpython-313-x86_64-linux-gnu.so", False),
        (LINUX, "cp313-cp313t", ".cpython-313t-x86_64-linux-gnu.so", True),
        (LINUX, "cp311-cp311", ".cpython-311-aarch64-linux-gnu.so", False),
        (LINUX, "cp311-cp311", ".so", True),
        (MUSL, "cp311-cp311", ".cpython-311-x86_64-linux-gnu.so", False),
        (MUSL, "cp310-cp310", ".cpython-310-x86_64-linux-gnu.so", True),
        (WINDOWS, "cp311-cp311", ".so", False),
        (WINDOWS, "cp311-cp311", ".cp311-win32.pyd", False),
        (WINDOWS, "cp311-abi3", ".pyd", True),
    ],
)
def test_extension_names(cc, wheel, check, target, python, suffix, right):
    built = wheel(lone(cc, target, f"pkg/ext{suffix}"), platform=target.tag, python=python)
    assert verdicts(check(built)) == ({} if right else {"extension-name": "error"})


@on_linux
@pytest.mark.parametrize("options", [{"ldflags": ["-z", "nodlopen"]}, {"executable": True}])
def test_what_dlopen_refuses(cc, wheel, check, options):
    built = wheel(lone(cc, LINUX, source="void start(void) {}", **options))
    assert dlopen_error(built, extension_path())
    assert verdicts(check(built)) == {"dlopen-refused": "error"}


def test_a_dynamic_linker_of_the_build_machine(cc, wheel, check):
    tool = cc.program(LINUX, "tool", ldflags=["--dynamic-linker", "/nix/store/x/ld.so"])
    assert verdicts(check(wheel({"pkg/tool": tool}))) == {"library-missing": "error"}

import hashlib
import shutil
import struct
import subprocess
import zipfile

import lief
import pytest

from fixtures.projects import extension_path, needing, with_library
from fixtures.reading import dlopen_error, on_linux, verdicts
from fixtures.toolchain import LINUX, LINUX_ARM, MACOS, MACOS_INTEL, WINDOWS, universal


@pytest.fixture
def fix(cli, tmp_path):
    def run(built, *arguments):
        before = built.read_bytes()
        done = cli("fix", built, "-w", "out", *arguments)
        assert built.read_bytes() == before
        return done, next(tmp_path.glob("out/*"), None)

    return run


def listing(path):
    with zipfile.ZipFile(path) as archive:
        return [(entry.filename, entry.external_attr) for entry in archive.infolist()]


def member(path, name):
    with zipfile.ZipFile(path) as archive:
        return archive.read(name)


@on_linux
def test_the_cured_wheel_really_loads_and_keeps_its_modes(cc, wheel, check, fix):
    built = wheel(with_library(cc, rpath=["/build", "", "$ORIGIN", "$ORIGIN"]))
    assert "libcore.so" in dlopen_error(built, extension_path())
    done, cured = fix(built)
    assert (done.returncode, verdicts(check(cured))) == (0, {})
    assert listing(cured) == listing(built)
    assert dlopen_error(cured, extension_path()) == ""


@pytest.mark.parametrize("target", [LINUX_ARM, MACOS, MACOS_INTEL])
def test_other_platforms_are_cured_from_here(cc, wheel, check, fix, target):
    done, cured = fix(wheel(with_library(cc, target, rpath=["/build"]), platform=target.tag))
    assert (verdicts(check(cured)), done.stderr) == ({}, "")


def test_each_slice_is_edited_and_signed_again(cc, wheel, fix):
    slices = [with_library(cc, target, rpath=["/build"]) for target in (MACOS_INTEL, MACOS)]
    files = {name: universal(*(each[name] for each in slices)) for name in list(slices[0])[1:]}
    _, cured = fix(wheel(files, platform="macosx_11_0_universal2"))
    data = member(cured, extension_path(MACOS))
    (cured.parent / "ext").write_bytes(data)
    fat = lief.MachO.parse(str(cured.parent / "ext"))
    assert [[entry.path for entry in image.rpaths] for image in fat] == [["@loader_path/lib"]] * 2
    first_page = data[fat.at(1).fat_offset :][: 1 << 14]
    assert hashlib.sha256(first_page).digest() in bytes(fat.at(1).code_signature.content)


def test_an_absolute_install_name_becomes_a_relative_one(cc, wheel, check, fix):
    core = cc.library(MACOS, "core", own_name="/build/libcore.dylib")
    files = {extension_path(MACOS): cc.extension(MACOS, calls=["core"], links=[core])}
    _, cured = fix(wheel(files | {"pkg/lib/libcore.dylib": core}, platform=MACOS.tag))
    assert verdicts(check(cured)) == {}


def test_a_file_that_cannot_be_signed_again_is_left_alone(cc, wheel, fix):
    files = with_library(cc, MACOS, rpath=["/build"])
    data = bytearray(files[extension_path(MACOS)].read_bytes())
    struct.pack_into(">I", data, data.index(b"\xfa\xde\x0c\x02") + 12, 0)  # not ad hoc
    done, cured = fix(wheel(files | {extension_path(MACOS): bytes(data)}, platform=MACOS.tag))
    assert (done.returncode, "certificate" in done.stdout) == (1, True)
    assert member(cured, extension_path(MACOS)) == data


def test_a_wheel_without_findings_is_copied_as_it_is(cc, wheel, fix):
    built = wheel(with_library(cc))
    assert fix(built)[1].read_bytes() == built.read_bytes()


def test_an_entry_that_something_relies_on_stays(cc, wheel, check, fix):
    _, cured = fix(wheel(needing(cc, LINUX, "libcudart.so.12", rpath=["/usr/local/cuda/lib64"])))
    assert "rpath-absolute" in verdicts(check(cured))


def test_the_stack_is_cleared_only_on_request(cc, wheel, fix):
    built = wheel({extension_path(): cc.extension(LINUX, ldflags=["-z", "execstack"])})
    assert fix(built)[0].returncode == 1
    assert fix(built, "--clear-execstack")[0].returncode == 0


def test_record_is_rewritten(wheel, fix):
    done, _ = fix(wheel({}, tamper=lambda members: members.update({"pkg/late.py": b""})))
    assert (done.returncode, "rewrite RECORD" in done.stdout) == (0, True)


def test_what_cannot_be_cured_is_listed(cc, wheel, fix):
    done, cured = fix(wheel(with_library(cc, WINDOWS), platform=WINDOWS.tag))
    assert (done.returncode, "library-unreachable" in done.stdout, cured.exists()) == (
        1,
        True,
        True,
    )


def test_nothing_is_written_for_a_dry_run_or_an_unsafe_wheel(cc, wheel, fix):
    done, output = fix(wheel(with_library(cc, rpath=())), "--dry-run")
    assert (done.returncode, "add $ORIGIN/lib" in done.stdout, output) == (1, True, None)
    done, output = fix(wheel(with_library(cc, rpath=()) | {"../outside": ""}))
    assert (done.returncode, output) == (1, None)


def test_the_input_is_never_the_output(cc, wheel, cli):
    built = wheel(with_library(cc, rpath=()))
    done = cli("fix", built, "-w", built.parent)
    assert (done.returncode, "is an input" in done.stderr) == (2, True)


def test_no_input_and_no_copy_is_overwritten(wheel, cli, tmp_path):
    first, second = (wheel({"pkg/a.py": text}) for text in ("1", "2"))
    before = second.read_bytes()
    assert cli("fix", first, second, "-w", second.parent).returncode == 2
    assert cli("fix", first, second, "-w", "out").returncode == 2
    assert (second.read_bytes(), (tmp_path / "out").exists()) == (before, False)


def test_record_is_not_rewritten_over_a_lost_file(wheel, fix):
    done, output = fix(wheel({"pkg/a.py": ""}, tamper=lambda members: members.pop("pkg/a.py")))
    assert (done.returncode, output, "lost pkg/a.py" in done.stdout) == (1, None, True)


@on_linux
def test_vendoring_leaves_out_what_torch_provides(wheel, check, fix, tmp_path):
    gcc = shutil.which("gcc") or pytest.skip("needs gcc")
    build = tmp_path / "build"
    build.mkdir()
    names = ["extra", "torch_cpu", "cudart"]
    (build / "a.c").write_text("int PyInit_ext(void) { return 0; }")
    links = [f"-L{build}", f"-Wl,--no-as-needed,-rpath,{build}", *(f"-l{name}" for name in names)]
    for output, flags in [*((f"lib{name}.so", []) for name in names), ("ext.so", links)]:
        subprocess.run([gcc, "-shared", "a.c", "-o", output, *flags], cwd=build, check=True)
    built = wheel({"pkg/ext.so": build / "ext.so"}, platform="linux_x86_64", requires=["torch"])
    done, cured = fix(built, "--vendor")
    assert done.returncode == 0, done.stderr
    bundled = [name.partition("-")[0] for name, _ in listing(cured) if ".libs/lib" in name]
    assert (bundled, "manylinux" in cured.name) == (["pkg.libs/libextra"], True)
    assert verdicts(check(cured)) == {}

import io
import stat
import zipfile

import pytest

from builddoctor.model import limits
from fixtures.projects import extension_path
from fixtures.reading import only, paths, verdicts
from fixtures.toolchain import LINUX, MACOS, WINDOWS

FILES = {"pkg/__init__.py": "answer = 42\n" * 50}
INFO = "pkg-1.0.dist-info"


def zip_of(path):
    outer = io.BytesIO()
    with zipfile.ZipFile(outer, "w") as archive:
        archive.write(path, path.name)
    return outer.getvalue()


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda path: path.read_bytes()[:-100], "truncated"),
        (lambda path: b"", "empty"),
        (lambda path: b"<!DOCTYPE html><title>404</title>", "HTML"),
        (lambda path: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "LFS"),
        (zip_of, "wheel"),
        (lambda path: path.read_bytes().replace(b"answer", b"Answer", 1), "CRC"),
    ],
)
def test_an_unreadable_wheel_is_said_to_be_what_it_is(wheel, check, damage, words):
    path = wheel(FILES, method=zipfile.ZIP_STORED)
    assert verdicts(check(path)) == {}
    path.write_bytes(damage(path))
    finding = only(check(path), "wheel-unreadable")
    assert (finding.severity, words in finding.message) == ("error", True)
    assert words == "CRC" or check(path, select=("rpath-dead",)).exit_status == 3


@pytest.mark.parametrize(
    "tamper",
    [
        lambda members: members.update({"pkg/__init__.py": b"changed"}),
        lambda members: members.update({"pkg/extra.py": b""}),
        lambda members: members.pop("pkg/__init__.py"),
    ],
)
def test_record_must_list_exactly_what_is_there(wheel, check, tamper):
    finding = only(check(wheel(FILES, tamper=tamper)), "record-mismatch")
    assert finding.severity == "error"
    assert paths(finding)[0].startswith("pkg/")


@pytest.mark.parametrize(
    "files",
    [
        {f"{INFO}/METADATA": "Metadata-Version: 2.1\nName: other\nVersion: 1.0\n"},
        {f"{INFO}/METADATA": "Metadata-Version: 2.1\nName: pkg\nVersion: 2.0\n"},
        {f"{INFO}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"},
        {"other-1.0.dist-info/METADATA": ""},
    ],
)
def test_the_name_must_agree_with_the_metadata(wheel, check, files):
    assert list(verdicts(check(wheel(FILES | files)))) == ["wheel-metadata"]


@pytest.mark.parametrize("name", ["../outside.py", "/etc/absolute", "pkg/../../up", "C:/drive"])
def test_a_member_must_stay_inside(wheel, check, name):
    assert verdicts(check(wheel(FILES | {name: ""})))["unsafe-member"] == "error"


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("name", "mode"), [("pkg/__init__.py", stat.S_IFREG), ("pkg/link", stat.S_IFLNK)]
)
def test_duplicates_and_symlinks(wheel, check, name, mode):
    path = wheel(FILES)
    with zipfile.ZipFile(path, "a") as archive:
        entry = zipfile.ZipInfo(name)
        entry.external_attr = (mode | 0o644) << 16
        archive.writestr(entry, "__init__.py")
    assert paths(only(check(path), "unsafe-member")) == [name]


@pytest.mark.parametrize("target", [LINUX, MACOS, WINDOWS])
@pytest.mark.parametrize("kept", [0, 0.02, 0.4])
def test_a_truncated_binary(cc, wheel, check, target, kept):
    data = cc.extension(target).read_bytes()
    built = wheel({extension_path(target): data[: int(len(data) * kept)]}, platform=target.tag)
    assert verdicts(check(built)) == {"binary-corrupt": "error"}


def test_binaries_are_found_by_content_and_objects_are_passed_over(cc, wheel, check):
    library = cc.library(LINUX, "core", rpath=["/build"])
    report = check(wheel({"pkg/data.bin": library, "pkg/unit.o": library.with_name("unit.o")}))
    assert (report.artifacts[0].binaries, verdicts(report)) == (1, {"rpath-absolute": "warning"})


@pytest.mark.parametrize(("limit", "value"), [("MEMBERS", 2), ("INFLATED_BYTES", 100)])
def test_past_a_limit_the_check_is_incomplete(wheel, check, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    report = check(wheel(FILES))
    assert report.exit_status == 3
    assert f"limit of {value}" in report.unchecked[0].reason

"""What installers make of a wheel, against packaging's tags and the real pip."""

import subprocess
import sys

import pytest
from packaging import tags

from fixtures.reading import only, paths, verdicts
from fixtures.toolchain import LINUX, MACOS, WINDOWS

PURE = {"python": "py3-none", "platform": "any"}


def pip_installs(path):
    command = [sys.executable, "-m", "pip", "install", "--no-index", "--no-compile", "-q"]
    done = subprocess.run([*command, "-t", path.parent / "site", path], capture_output=True)
    return done.returncode == 0


@pytest.mark.parametrize(
    "python",
    [
        "cp312-cp312",
        "cp312-abi3",
        "cp312-none",
        "cp313-cp313t",
        "py3-none",
        "py312-none",
        "cp311.cp312-cp312",
        "cp313t-cp313t",
        "py3-abi3",
        "cp311-cp312",
        "py312-cp312",
        "cp3-abi3",
    ],
)
def test_a_tag_is_reported_if_no_interpreter_lists_it(wheel, check, python):
    listed = set()
    for version, abi in (((3, 11), "cp311"), ((3, 12), "cp312"), ((3, 13), "cp313t")):
        listed.update(tags.cpython_tags(version, [abi], [LINUX.tag]))
        listed.update(tags.compatible_tags(version, abi[:5], [LINUX.tag]))
    is_listed = not listed.isdisjoint(tags.parse_tag(f"{python}-{LINUX.tag}"))
    expected = {} if is_listed else {"tag-never-selected": "error"}
    assert verdicts(check(wheel({}, python=python))) == expected


@pytest.mark.parametrize(
    ("platform", "severity"),
    [
        ("macosx_14_5_x86_64", "error"),
        ("macosx_14_5_x86_64.macosx_15_0_x86_64", "warning"),
        ("macosx_14_0_x86_64", None),
        ("macosx_10_15_x86_64", None),
        ("win_x86_64", "warning"),
        ("macosx_11_0_aarch64", "warning"),
        ("manylinux_2_28_arm64", "warning"),
        ("linux_armv6l", None),
        ("freebsd_14_1_release_amd64", None),
    ],
)
def test_platform_tags(wheel, check, platform, severity):
    assert verdicts(check(wheel({}, platform=platform))).get("tag-never-selected") == severity


@pytest.mark.parametrize(
    ("text", "is_faulty"),
    [("3.8+", True), (">=3.12", True), (">=3.11.2", False), (">=3.6.*", False), ("<4", False)],
)
def test_requires_python(wheel, check, text, is_faulty):
    expected = {"requires-python": "error"} if is_faulty else {}
    assert verdicts(check(wheel({}, requires_python=text))) == expected


@pytest.mark.parametrize(
    "files",
    [
        {"pkg-1.0.dist-info/entry_points.txt": "[console_scripts]\ntool = pkg.cli\n"},
        {"pkg-1.0.dist-info/entry_points.txt": "[console_scripts]\ntool = pkg.cli:main [x]\n"},
        {"pkg-1.0.dist-info/entry_points.txt": "[pytest11]\ntool = pkg.cli\n"},
        {"pkg/tables": "", "pkg/tables/a.txt": ""},
        {"pkg/tables.txt": "", "pkg/tables/a.txt": ""},
    ],
)
def test_an_error_is_what_pip_refuses(wheel, check, files):
    path = wheel(files, **PURE)
    assert ("error" in verdicts(check(path)).values()) != pip_installs(path)


def test_members_that_replace_each_other(wheel, check):
    cased = {"pkg/Util.py": "a = 1", "pkg/util.py": "b = 2"}
    assert verdicts(check(wheel(cased))) == {}
    assert verdicts(check(wheel(cased, platform=MACOS.tag))) == {"path-collision": "warning"}
    twice = ("pkg/a.py", "pkg-1.0.data/platlib/pkg/a.py")
    assert verdicts(check(wheel(dict(zip(twice, "12", strict=True))))) == {
        "path-collision": "warning"
    }
    assert verdicts(check(wheel(dict.fromkeys(twice, "1")))) == {}


@pytest.mark.parametrize(
    ("name", "severity"),
    [
        ("why?.txt", "error"),
        ("aux.py", "warning"),
        ("auxiliary.py", None),
        ("x" * 130, "warning"),
        ("x" * 100, None),
    ],
)
def test_names_on_windows(wheel, check, name, severity):
    files = {f"pkg/{name}": ""}
    assert verdicts(check(wheel(files, platform=WINDOWS.tag))).get("windows-path") == severity
    assert verdicts(check(wheel(files))) == {}


def test_programs_need_the_x_bit(cc, wheel, check):
    program = cc.program(LINUX, "tool")
    command, helper = "pkg-1.0.data/scripts/tool", "pkg/bin/tool"
    assert verdicts(check(wheel({command: program, helper: program}))) == {}
    assert verdicts(check(wheel({command: program.read_bytes()}))) == {"not-executable": "error"}
    files = {helper: program.read_bytes(), "pkg/libcore.so": cc.library(LINUX, "core").read_bytes()}
    other = {"pkg/__init__.py": "import os\nos.chmod('settings', 0o600)"}
    finding = only(check(wheel(files | other)), "not-executable")
    assert (finding.severity, paths(finding)) == ("warning", [helper])
    mending = {"pkg/__init__.py": "import os\nos.chmod(__path__[0] + '/bin/tool', 0o755)"}
    assert verdicts(check(wheel(files | mending))) == {}

import shutil

import pytest

from fixtures.projects import extension_path, needing, torch_files, with_library
from fixtures.reading import dlopen_error, on_linux, only, paths, verdicts
from fixtures.toolchain import LINUX, LINUX_32, LINUX_ARM, MACOS, MUSL, WINDOWS
from fixtures.wheels import make_tree


@pytest.mark.parametrize("target", [LINUX, LINUX_32, LINUX_ARM, MUSL, MACOS])
def test_an_unreachable_library_is_named_with_the_entry_to_add(cc, wheel, check, target):
    broken = wheel(with_library(cc, target, rpath=[target.origin]), platform=target.tag)
    finding = only(check(broken), "library-unreachable")
    assert (finding.severity, paths(finding)) == ("error", [extension_path(target)])
    assert "pkg/lib" in finding.message
    assert f"Add {target.origin}/lib to" in finding.fix
    assert verdicts(check(wheel(with_library(cc, target), platform=target.tag))) == {}


@pytest.mark.parametrize("target", [LINUX, MUSL, MACOS, WINDOWS])
def test_a_missing_library_is_an_error_unless_it_is_external(cc, wheel, check, target):
    built = wheel(
        needing(cc, target, target.library("gone")), platform=target.tag, requires=["numpy"]
    )
    assert verdicts(check(built)) == {"library-missing": "error"}
    report = check(built, external=("*gone.*",))
    assert verdicts(report) == {}
    assert "gone" in report.unchecked[0].what


@pytest.mark.parametrize(
    ("target", "name", "expected"),
    [
        (LINUX, "libz.so.1", {}),
        (LINUX, "libcuda.so.1", {}),
        (LINUX, "libgomp.so.1", {"library-missing": "error"}),
        (LINUX, "libmpi.so.40", {}),
        (LINUX, "libmpiwrap.so", {"library-missing": "error"}),
        (LINUX, "libcudart-a34b3233.so.12", {"library-missing": "error"}),
        (LINUX, "libpython3.9.so.1.0", {"links-libpython": "error"}),
        (WINDOWS, "cudart64_12.dll", {}),
        (WINDOWS, "api-client.dll", {"library-missing": "error"}),
        (LINUX, "libgomp-a34b3233.so.1", {"library-missing": "error"}),
        (LINUX, "libpython3.11.so.1.0", {"links-libpython": "warning"}),
        (LINUX, "libtorch_cpu.so", {"dependency-undeclared": "warning"}),
        (MUSL, "libX11.so.6", {"library-missing": "error"}),
        (WINDOWS, "KERNEL32.dll", {}),
        (WINDOWS, "api-ms-win-crt-heap-l1-1-0.dll", {}),
        (WINDOWS, "VCRUNTIME140_1.dll", {}),
        (WINDOWS, "python311.dll", {}),
        (WINDOWS, "python310.dll", {"library-missing": "error"}),
        (WINDOWS, "MSVCP140.dll", {"runtime-not-bundled": "warning"}),
        (WINDOWS, "vcomp140.dll", {"runtime-not-bundled": "warning"}),
        (WINDOWS, "VCRUNTIME140D.dll", {"runtime-not-bundled": "error"}),
        (WINDOWS, "ucrtbased.dll", {"runtime-not-bundled": "error"}),
        (WINDOWS, "libomp140.x86_64.dll", {"library-missing": "error"}),
        (WINDOWS, "libstdc++-6.dll", {"library-missing": "error"}),
    ],
)
def test_well_known_libraries(cc, wheel, check, target, name, expected):
    report = check(wheel(needing(cc, target, name), platform=target.tag), family="rpath")
    assert verdicts(report) == expected


@pytest.mark.parametrize(
    ("target", "plain", "unique"),
    [
        (WINDOWS, "msvcp140.dll", "msvcp140-0f2ea955.dll"),
        (LINUX, "libgfortran.so.5", "libgfortran-0f2ea955.so.5"),
    ],
)
def test_a_runtime_needs_a_unique_name(cc, wheel, check, target, plain, unique):
    for name, expected in ((plain, {"library-name-clash": "warning"}), (unique, {})):
        library = cc.build(target, name, "EXPORT int used(void) { return 1; }")
        files = needing(cc, target, name, rpath=["$ORIGIN"]) | {f"pkg/{name}": library}
        assert verdicts(check(wheel(files, platform=target.tag))) == expected


def test_torch_is_unchecked_until_it_is_supplied(cc, wheel, check):
    built = wheel(needing(cc, LINUX, "libc10_cuda.so"), requires=["torch==2.13.0"])
    report = check(built)
    assert verdicts(report) == {}
    assert "--with" in report.unchecked[0].reason
    for name, expected in (("libc10.so", {"library-missing": "error"}), ("libc10_cuda.so", {})):
        library = cc.build(LINUX, name, "EXPORT int used(void) { return 1; }")
        torch = wheel(torch_files(library), name="torch", version="2.13.0")
        assert verdicts(check(built, with_paths=(torch,))) == expected


def test_a_search_path_into_a_requirement_is_unchecked_until_it_is_supplied(cc, wheel, check):
    files = needing(cc, LINUX, "libsolve.so", rpath=["$ORIGIN/../sibling"])
    assert verdicts(check(wheel(files)))["library-missing"] == "error"
    built = wheel(files, requires=["sibling"])
    assert verdicts(check(built)) == {}
    library = cc.build(LINUX, "libsolve.so", "EXPORT int used(void) { return 1; }")
    for member, expected in (
        ("sibling/libsolve.so", {}),
        ("sibling/libother.so", {"library-missing": "error"}),
        ("sibling/lib/libsolve.so", {"library-unreachable": "error"}),
    ):
        sibling = wheel({member: library}, name="sibling")
        assert verdicts(check(built, with_paths=(sibling,))) == expected


def test_its_own_absent_directory_of_bundled_libraries_is_no_requirement(cc, wheel, check):
    files = needing(cc, LINUX, "libsolve.so", rpath=["$ORIGIN/../pkg.libs"])
    assert verdicts(check(wheel(files, requires=["other"])))["library-missing"] == "error"


@on_linux
def test_rpath_is_inherited_and_runpath_is_not(cc, wheel, check):
    inner = cc.library(LINUX, "inner")
    outer = cc.library(LINUX, "outer", links=[inner])
    for flag, fails in (("--disable-new-dtags", False), ("--enable-new-dtags", True)):
        ext = cc.extension(LINUX, links=[outer], rpath=["$ORIGIN"], ldflags=[flag])
        built = wheel({extension_path(): ext, "pkg/libouter.so": outer, "pkg/libinner.so": inner})
        assert bool(dlopen_error(built, extension_path())) == fails
        assert [paths(f) for f in check(built).findings] == [["pkg/libouter.so"]] * fails


def test_members_under_data_are_placed_where_they_install(cc, wheel, check):
    files = with_library(cc, directory="pkg-1.0.data/platlib/pkg/lib")
    assert verdicts(check(wheel(files))) == {}
    core = cc.library(LINUX, "core")
    tool = cc.program(LINUX, "tool", links=[core], rpath=["$ORIGIN/../lib"])
    scripts = {"pkg-1.0.data/scripts/tool": tool}
    assert verdicts(check(wheel(scripts | {"pkg-1.0.data/data/lib/libcore.so": core}))) == {}
    finding = only(check(wheel(scripts | {"lib/libcore.so": core})), "library-unreachable")
    assert "console script" in finding.fix


def test_an_executable_behind_a_console_script_is_a_warning(cc, wheel, check):
    core = cc.library(LINUX, "core")
    files = {"pkg/bin/tool": cc.program(LINUX, "tool", links=[core]), "pkg/lib/libcore.so": core}
    assert verdicts(check(wheel(files))) == {"library-unreachable": "error"}
    files["pkg-1.0.dist-info/entry_points.txt"] = "[console_scripts]\ntool = pkg:main\n"
    assert verdicts(check(wheel(files))) == {"library-unreachable": "error"}
    files["pkg/__init__.py"] = "import os\ndef main():\n    os.environ['LD_LIBRARY_PATH'] = 'lib'"
    assert verdicts(check(wheel(files))) == {"library-unreachable": "warning"}


@pytest.mark.parametrize(("module", "severity"), [("launcher.run", "warning"), ("os", "error")])
def test_a_script_may_leave_the_environment_to_another_package(cc, wheel, check, module, severity):
    core = cc.library(LINUX, "core")
    files = {"pkg/bin/tool": cc.program(LINUX, "tool", links=[core]), "pkg/lib/libcore.so": core}
    files["pkg-1.0.data/scripts/tool"] = f"#!python\nimport {module}\n"
    assert verdicts(check(wheel(files))) == {"library-unreachable": severity}


OPEN = "import ctypes, os\nhere = os.path.dirname(__file__)\n"


@pytest.mark.parametrize(
    ("init", "severity"),
    [
        ("", "warning"),
        ("ctypes.CDLL(here + '/libfast.so')", "error"),
        ("try:\n    ctypes.CDLL(here + '/libfast.so')\nexcept OSError:\n    pass", "error"),
        ("for x in ('fast', 'slow'):\n    ctypes.CDLL(f'{here}/lib{x}.so')", "error"),
        ("ctypes.CDLL(here + ('/libfast.so' if os.getenv('A') else '/libslow.so'))", "warning"),
        ("ctypes.CDLL(here + ('/libfast.so' if os.getenv('A') else '/libother.so'))", "error"),
    ],
)
def test_who_opens_a_library_decides_the_severity(cc, wheel, check, init, severity):
    work = "EXPORT int work(void) { return 1; }"
    files = {
        "pkg/__init__.py": OPEN + init,
        "pkg/libfast.so": cc.library(LINUX, "fast", work, links=[cc.library(LINUX, "gone")]),
        "pkg/libslow.so": cc.library(LINUX, "slow", work),
        "pkg/libother.so": cc.library(LINUX, "other"),
    }
    finding = only(check(wheel(files)), "library-missing")
    assert (finding.severity, 'external = ["libgone.so"]' in finding.fix) == (severity, True)


def test_a_plug_in_finds_what_the_wheel_ships_and_the_only_native_code_does_not(cc, wheel, check):
    inner = cc.library(LINUX, "inner")
    files = {"pkg/a/libone.so": cc.library(LINUX, "one", links=[inner]), "pkg/libinner.so": inner}
    assert verdicts(check(wheel(files))) == {"library-unreachable": "error"}
    assert verdicts(check(wheel(files | {extension_path(): cc.extension(LINUX)}))) == {}


@pytest.mark.parametrize(
    ("requires", "init", "expected"),
    [
        ("solver", "import solver\nfrom . import ext", {}),
        ("solver", "from . import ext\nimport solver", {"library-missing": "error"}),
        (
            "solver; extra == 'x'",
            "import solver\nfrom . import ext",
            {"library-missing": "error", "import-undeclared": "warning"},
        ),
        ("numpy", "import numpy\nfrom . import ext", {"library-missing": "error"}),
    ],
)
def test_a_requirement_needs_a_way_to_it(cc, wheel, check, requires, init, expected):
    files = needing(cc, LINUX, "libsolver.so") | {"pkg/__init__.py": init}
    assert verdicts(check(wheel(files, requires=[requires]))) == expected


def test_a_copy_that_stands_for_a_symlink_is_a_note(cc, wheel, check):
    inner = cc.library(MACOS, "inner", own_name="@loader_path/libinner.dylib")
    outer = cc.library(
        MACOS,
        "outer",
        "IMPORT int inner(void); EXPORT int f(void) { return inner(); }",
        links=[inner],
    )
    files = {
        "pkg/5/libouter.dylib": outer,
        "pkg/5/libinner.dylib": inner,
        "pkg/libouter.dylib": outer,
    }
    assert verdicts(check(wheel(files, platform=MACOS.tag))) == {"library-unreachable": "note"}


@on_linux
def test_a_build_tree_is_judged_where_it_lies(cc, check, tmp_path):
    real = cc.build(LINUX, "libcore.so.1.2", "", own_name="libcore.so.1")
    good = cc.program(LINUX, "good", links=[real], rpath=["$ORIGIN/../lib"])
    bad = cc.program(LINUX, "bad", links=[real], rpath=["$ORIGIN"])
    tree = make_tree(
        tmp_path / "build", {"bin/good": good, "bin/bad": bad, "lib/libcore.so.1.2": real}
    )
    (tree / "lib/libcore.so.1").symlink_to("libcore.so.1.2")
    assert [paths(finding) for finding in check(tree).findings] == [["bin/bad"]]
    assert verdicts(check(tree / "bin/good")) == {}
    shutil.rmtree(tree / "lib")
    assert verdicts(check(tree / "bin/good"))["library-missing"] == "error"


def test_extensions_that_link_alike_are_each_judged(cc, wheel, check):
    core = cc.library(LINUX, "core", "EXPORT int one(void) { return 1; }")
    files = {"pkg/lib/libcore.so": core}
    for path, call in (("pkg/a", "one"), ("pkg/b", "two"), ("pkg/deeper/c", "one")):
        options = {"calls": [call], "links": [core], "rpath": ["$ORIGIN/lib"]}
        files[f"{path}.so"] = cc.extension(LINUX, path[-1], **options)
    report = check(wheel(files))
    assert paths(only(report, "symbol-missing")) == ["pkg/b.so"]
    assert paths(only(report, "library-unreachable")) == ["pkg/deeper/c.so"]
    found = [link.source for link in report.artifacts[0].links if link.status == "found"]
    assert found == ["pkg/a.so", "pkg/b.so"]

"""The wheels of one call: against each other, against `expect`, and against the release before."""

import tomllib

import pytest

import builddoctor
from builddoctor.model.options import Expectations
from fixtures.gpu import embedding, fatbin
from fixtures.projects import calling_cuda, extension_path, with_library
from fixtures.reading import only, verdicts
from fixtures.toolchain import LINUX, LINUX_ARM, MACOS, WINDOWS
from fixtures.wheels import make_wheel

BASE = {"pkg/__init__.py": "", "pkg/io/__init__.py": "", "pkg/io/csv.py": ""}
LESS = {"pkg/__init__.py": ""}


def test_a_wheel_that_lacks_a_module_of_its_platform(wheel, check):
    whole, short = wheel(BASE), wheel(LESS, python="cp312-cp312")
    finding = only(check(whole, short), "sibling-differs")
    assert (finding.artifact, finding.items) == (str(short), ("pkg.io",))
    assert verdicts(check(whole, wheel(BASE, python="cp312-cp312"))) == {}
    assert verdicts(check(whole, wheel(LESS, name="other"), wheel(LESS, version="1.0+cpu"))) == {}


def test_modules_across_platforms(cc, wheel, check):
    def built(target, *modules):
        files = {extension_path(target, name): cc.extension(target, name) for name in modules}
        return wheel(LESS | files, platform=target.tag)

    posix = built(LINUX, "core", "posix"), built(MACOS, "core", "posix")
    assert only(check(*posix, built(WINDOWS, "core")), "sibling-differs").items == ("pkg.posix",)
    assert verdicts(check(*posix, built(WINDOWS, "core", "windows"))) == {}
    assert verdicts(check(*posix, wheel(LESS, python="py3-none", platform="any"))) == {}


def test_gpu_code_versions_and_requirements(cc, wheel, check):
    def built(python, *archs, **more):
        files = {"pkg/libk.so": cc.library(LINUX, "k", embedding(fatbin(*archs)))}
        return wheel(files, python=f"{python}-{python}", **more)

    usual = built("cp311", "sm_80", "sm_90"), built("cp312", "sm_80", "sm_90")
    for odd, word in (
        (built("cp313", "sm_80"), "sm_90"),
        (built("cp313", "sm_80", "sm_90", version="0.9"), "0.9"),
        (built("cp313", "sm_80", "sm_90", requires=["numpy"]), "numpy"),
    ):
        finding = only(check(odd, *usual), "sibling-differs")
        assert (finding.artifact, word in finding.message) == (str(odd), True)


def test_expected_tags_files_and_ops(wheel, check):
    def report(*paths, **expected):
        return check(*paths, expect=Expectations(**expected))

    intel, arm = wheel(BASE), wheel(BASE, platform=LINUX_ARM.tag)
    tags = ("cp311-*x86_64", "cp311-*aarch64")
    assert verdicts(report(intel, arm, tags=tags, files=("pkg/io/*",))) == {}
    assert "aarch64" in only(report(intel, tags=tags), "tag-missing").message
    assert verdicts(builddoctor.merge([report(intel, tags=tags), report(arm, tags=tags)])) == {}
    assert verdicts(report(intel, files=("pkg/*.h",))) == {"expected-missing": "error"}
    assert "the expected ops" in [line.what for line in report(intel, ops=("pkg::*",)).unchecked]


def test_forbidden_libraries_and_symbols(cc, wheel, check):
    def verdict(files, **expected):
        return verdicts(check(wheel(files), expect=Expectations(**expected)))

    linking = calling_cuda(cc, 12)
    assert verdict(linking, forbidden_libraries=("libcudart*",)) == {"forbidden": "error"}
    assert verdict(linking, forbidden_libraries=("libcublas*",)) == {}
    source = "namespace detail { EXPORT int leak(int) { return 1; } }"
    files = {"pkg/libcore.so": cc.library(LINUX, "core", source, cxx=True)}
    for glob in ("detail::*", "_ZN6detail*"):
        assert verdict(files, forbidden_symbols=(glob,)) == {"forbidden": "error"}
    assert verdict(files, forbidden_symbols=("tail::*",)) == {}


def test_init_draws_a_table_that_the_release_meets_and_a_worse_one_does_not(cc, cli, tmp_path):
    data = BASE | {"pkg/include/pkg.h": "", "pkg/py.typed": ""}
    for target in (LINUX, MACOS):
        make_wheel(tmp_path / "dist", data | with_library(cc, target), platform=target.tag)
    table = cli("init", "--no-smoke", "dist").stdout
    assert len(tomllib.loads(table)["tool"]["builddoctor"]["expect"]["tags"]) == 2
    (tmp_path / "pyproject.toml").write_text(table)
    assert cli("check", "--no-smoke", "dist").returncode == 0
    make_wheel(tmp_path / "worse", BASE | with_library(cc))
    done = cli("check", "--no-smoke", "worse")
    assert (done.returncode, "pkg/include/*" in done.stdout, MACOS.tag in done.stdout) == (1, 1, 1)


def test_diff_reports_lost_modules_scripts_and_data(wheel):
    more = {"pkg/table.csv": "", "pkg/_util.py": "", "pkg-1.0.data/scripts/tool": ""}
    findings = builddoctor.diff(wheel(BASE | more), wheel(LESS)).findings
    found = {(str(x.severity), x.items) for x in findings if x.rule == "file-removed"}
    assert found == {
        ("error", ("pkg.io", "pkg.io.csv")),
        ("error", ("tool",)),
        ("warning", ("pkg/table.csv",)),
        ("note", ("pkg/_util.py",)),
    }


def test_a_library_under_its_old_file_name_is_not_gone(cc, wheel):
    def release(number, name="libcore.so"):
        return wheel({f"pkg/{name}": cc.library(LINUX, "core", own_name=f"libcore.so.{number}")})

    assert "binary-removed" not in verdicts(builddoctor.diff(release(1), release(2)))
    renamed = builddoctor.diff(release(1, "libcore.so.1"), release(2, "libcore.so.2"))
    assert "new name" in only(renamed, "binary-removed").message


@pytest.fixture
def releases(tmp_path):
    for python in ("cp310-cp310", "cp311-cp311"):
        for target in (LINUX, MACOS):
            make_wheel(tmp_path / "old", BASE, python=python, platform=target.tag)

    def new(*tags, files=BASE, **more):
        for python, target in tags:
            options = {"python": python, "platform": target.tag, "version": "2.0", **more}
            make_wheel(tmp_path / "new", files, **options)
        return tmp_path / "old", tmp_path / "new"

    return new


def test_diff_of_directories_reports_lost_tags(releases):
    report = builddoctor.diff(*releases(("cp310-abi3", LINUX), ("cp311-cp311", MACOS)))
    finding = only(report, "tag-removed")
    assert (finding.severity, finding.items) == ("error", ("cp310 on macos aarch64",))


def test_a_python_that_is_dropped_on_purpose(releases):
    sides = releases(("cp311-cp311", LINUX), ("cp311-cp311", MACOS), requires_python=">=3.11")
    assert verdicts(builddoctor.diff(*sides))["tag-removed"] == "note"


def test_diff_fetches_the_last_release(releases, cli, monkeypatch):
    old, new = releases(("cp311-cp311", MACOS), files=LESS)
    make_wheel(old, LESS, version="0.9", platform=MACOS.tag)
    make_wheel(old, LESS, version="1.1rc1", platform=MACOS.tag)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(old))
    assert {"tag-removed", "file-removed"} <= verdicts(builddoctor.diff(None, new)).keys()
    done = cli("diff", next(new.iterdir()))
    assert (done.returncode, "pkg.io" in done.stdout, "tag-removed" in done.stdout) == (1, 1, 0)
    done = cli("diff", make_wheel(new, LESS, name="unpublished"))
    assert (done.returncode, "no wheel of unpublished" in done.stderr) == (3, True)

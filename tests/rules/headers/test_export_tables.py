import pytest

from fixtures.headers.export_macros import HELPERS, switched
from fixtures.toolchain import LINUX, MACOS, WINDOWS

RULES = ("export-macro-wrong-library", "export-not-defined")
MACROS = HELPERS + switched("CORE_API", "CORE_BUILD") + switched("EXTRA_API", "EXTRA_BUILD")
REPAIRED = (
    MACROS
    + switched("GPU_API", "GPU_BUILD")
    + """namespace pkg {
CORE_API int one();
CORE_API int two(int);
EXTRA_API int three();
EXTRA_API int four();
GPU_API int of_an_absent_library();
CORE_API int defined_here();
inline int defined_here() { return 1; }
#ifdef OPTIONAL
CORE_API int optional();
#endif
}
"""
)
FAULTY = REPAIRED.replace("EXTRA_API int four();", "CORE_API int four();\nCORE_API int gone();")
CORE = "namespace pkg { EXPORT int one() { return 1; } EXPORT int two(int) { return 2; } }"
EXTRA = "namespace pkg { EXPORT int three() { return 3; } EXPORT int four() { return 4; } }"


@pytest.mark.parametrize("target", [LINUX, MACOS, WINDOWS], ids=lambda target: target.os)
def test_declarations_against_real_export_tables(check, wheel, cc, target):
    libraries = {
        f"pkg/{target.library(stem)}": cc.library(target, stem, source, cxx=True)
        for stem, source in {"core": CORE, "extra": EXTRA}.items()
    }
    faulty = wheel({**libraries, "pkg/api.h": FAULTY}, platform=target.tag)
    misplaced, undefined = check(faulty, select=RULES).findings
    assert (misplaced.rule, undefined.rule) == RULES
    assert misplaced.details["names"] == ["pkg::four"]
    assert misplaced.fix == "Use EXTRA_API instead"
    assert undefined.details["names"] == ["pkg::gone"]
    assert [each.rule for each in check(faulty, family="headers").findings] == [RULES[0]]

    repaired = wheel({**libraries, "pkg/api.h": REPAIRED}, platform=target.tag)
    assert not check(repaired, select=RULES).findings


@pytest.mark.parametrize(("header", "is_faulty"), [(FAULTY, True), (REPAIRED, False)])
def test_toolchain_agrees(judge, cc, header, is_faulty):
    call = "gone" if is_faulty else "one"
    directory = judge.lay_out(
        {
            "extra": f"{header}int pkg::four() {{ return 4; }}",
            "user": f"{header}int use() {{ return pkg::{call}(); }}",
        }
    )
    flags = ("-DEXTRA_BUILD", "-Werror=inconsistent-dllimport")
    assert ("'dllimport'" in judge.compile(directory, "extra", WINDOWS.triple, *flags)) == is_faulty
    assert not judge.compile(directory, "user", LINUX.triple, "-fPIC")
    core = cc.library(LINUX, "core", CORE, cxx=True)
    linked = judge.run(directory, "ld.lld", "-shared", "-z", "defs", "user.o", core, "-o", "out")
    assert ("undefined symbol" in linked) == is_faulty


def test_without_binaries_it_says_so(headers):
    report = headers({"api.h": FAULTY}, select=RULES)
    assert not report.findings
    assert "no binary" in report.unchecked[0].reason


@pytest.mark.parametrize(("flag", "expected"), [("EXTRA_BUILD", 1), ("CORE_BUILD", 0)])
def test_two_libraries_may_be_built_with_one_flag(check, wheel, cc, flag, expected):
    sources = {"core": CORE, "extra": EXTRA}
    files = {f"pkg/lib{x}.so": cc.library(LINUX, x, text, cxx=True) for x, text in sources.items()}
    files["pkg/api.h"] = FAULTY.replace("EXTRA_BUILD", flag)
    assert len(check(wheel(files, platform=LINUX.tag), select=RULES[:1]).findings) == expected

import pytest

from fixtures.headers.export_macros import COUNTER, HELPERS, ONLY_EXPORTS, ONLY_IMPORTS, TWO_SIDED
from fixtures.projects import extension_path
from fixtures.toolchain import LINUX, WINDOWS

ALWAYS = ONLY_EXPORTS["always"]
DLL = ("lld-link", "/dll", "/noentry", "/nodefaultlib")


def build_library_and_user(judge, files):
    directory = judge.lay_out(files)
    strict = "-Werror=inconsistent-dllimport"
    return (
        judge.compile(directory, "counter.cpp", WINDOWS.triple, "-DBUILDING", strict)
        or judge.run(directory, *DLL, "counter.cpp.o", "/out:a.dll", "/implib:a.lib")
        or judge.compile(directory, "user.cpp", WINDOWS.triple)
        or judge.run(directory, *DLL, "user.cpp.o", "a.lib", "/out:b.dll")
    )


@pytest.mark.parametrize(
    ("macros", "side", "complaint"),
    [(text, "export", "undefined symbol") for text in ONLY_EXPORTS.values()]
    + [(text, "import", "dllimport") for text in ONLY_IMPORTS.values()],
    ids=[*ONLY_EXPORTS, *ONLY_IMPORTS],
)
def test_one_side_does_not_build_on_windows(headers, judge, macros, side, complaint):
    files = {**COUNTER, "pkg/macros.h": macros}
    [finding] = headers(files).findings
    assert (finding.rule, finding.severity) == ("export-macro-one-sided", "warning")
    assert finding.details == {"macro": "SHARED", "only": side}
    assert complaint in build_library_and_user(judge, files)


def test_importing_only_is_right_for_another_library(cc, wheel, check):
    def rules(function):
        header = ONLY_IMPORTS["always"] + "SHARED int advance();"
        extension = cc.extension(LINUX, source=f"EXPORT int {function}(void) {{ return 1; }}")
        files = {extension_path(): extension, "pkg/include/counter.h": header}
        return [finding.rule for finding in check(wheel(files)).findings]

    assert (rules("other"), rules("advance")) == ([], ["export-macro-one-sided"])


def test_two_sides_build(headers, judge):
    files = {**COUNTER, "pkg/macros.h": TWO_SIDED}
    assert not headers(files).findings
    assert not build_library_and_user(judge, files)


def test_harmless_uses_are_notes_or_nothing(by_case):
    cases = {
        "empty for users": ONLY_EXPORTS["empty for users"] + "SHARED int next();",
        "C linkage": ALWAYS + 'extern "C" { SHARED int next(); }',
        "defined in place": ALWAYS + "SHARED inline int next() { return 1; }",
        "unused": ALWAYS,
        "helper": TWO_SIDED + "GIVE int plugin_entry();",
        "system function": ONLY_IMPORTS["always"] + "SHARED int __stdcall Beep(int, int);",
        "set by the build": f"#ifndef SHARED\n{ONLY_IMPORTS['always']}#endif\nSHARED int next();",
        "unknown other side": HELPERS
        + "#ifdef B\n#define SHARED GIVE\n#else\n#define SHARED THEIR_SIDE\n#endif\n"
        "extern SHARED int counter;",
        "not on Windows": '#define SHARED __attribute__((visibility("default")))\nSHARED int f();',
    }
    found = by_case({name: {"api.h": text} for name, text in cases.items()})
    severities = {name: [each.severity for each in found[name]] for name in cases if found[name]}
    assert severities == {"empty for users": ["note"], "C linkage": ["note"]}


def test_macros_made_from_a_faulty_one_are_the_same_cause(headers):
    text = f"{ALWAYS}#define OLD SHARED\nSHARED int next();\nOLD int last();\n"
    assert [finding.details["macro"] for finding in headers({"api.h": text}).findings] == ["SHARED"]

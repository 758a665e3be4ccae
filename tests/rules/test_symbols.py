import pytest

from fixtures.projects import extension_path, torch_files, torch_library
from fixtures.reading import dlopen_error, on_linux, only, paths, verdicts
from fixtures.toolchain import LINUX, LINUX_32, MACOS, MUSL, WINDOWS

EVERYWHERE = pytest.mark.parametrize("target", [LINUX, LINUX_32, MACOS, WINDOWS])
TENSOR = "namespace at { struct TensorBase { template <class T> IMPORT T *data_ptr() const; }; }\n"
STRINGS = """namespace std {
template <class> struct char_traits; template <class> struct allocator;
%s template <class, class, class> struct basic_string; %s
typedef basic_string<char, char_traits<char>, allocator<char>> string; }
"""


def project(cc, target, built_against, shipped, use, **options):
    """An extension linked to one build of a library, and shipped with another."""
    before, after = (
        cc.library(target, "core", s, cxx=True, **options) for s in (built_against, shipped)
    )
    ext = cc.extension(target, source=use, links=[before], rpath=[target.origin], cxx=True)
    return {extension_path(target): ext, f"pkg/{after.name}": after}


def function(mark, parameter="int"):
    kept = "EXPORT int kept() { return 0; }"
    return f"namespace core {{ {kept} {mark} int add({parameter}) {{ return 1; }} }}"


def caller(parameter="int"):
    return (
        f"namespace core {{ IMPORT int add({parameter}); }} EXPORT void *use = (void *)core::add;"
    )


HEADER = """#pragma once
#ifdef CORE_BUILD
#define CORE_HIP_API __declspec(dllexport)
#else
#define CORE_HIP_API __declspec(dllimport)
#endif
namespace core {
CORE_HIP_API int kept();
int add(int);
}
"""


@EVERYWHERE
def test_a_symbol_without_its_export_macro(cc, wheel, check, target):
    files = project(cc, target, function("EXPORT"), function(""), caller())
    report = check(wheel(files | {"pkg/include/core.h": HEADER}, platform=target.tag))
    finding = only(report, "export-missing")
    assert (finding.severity, paths(finding)) == ("error", [extension_path(target)])
    for words in ("core::add", target.library("core"), "CORE_HIP_API", "pkg/include/core.h:9"):
        assert words in finding.message
    repaired = project(cc, target, function("EXPORT"), function("EXPORT"), caller())
    assert verdicts(check(wheel(repaired, platform=target.tag))) == {}


@pytest.mark.parametrize("target", [LINUX, MACOS])
def test_the_symbol_table_shows_a_hidden_definition_without_any_header(cc, wheel, check, target):
    files = project(cc, target, function("EXPORT"), function("__attribute__((used))"), caller())
    assert verdicts(check(wheel(files, platform=target.tag))) == {"export-missing": "error"}


def test_a_library_that_the_linker_dropped_for_exporting_nothing(cc, wheel, check):
    core = cc.library(LINUX, "core", function(""), cxx=True)
    links = [torch_library(cc, LINUX, "")]
    ext = cc.extension(LINUX, source=caller(), links=links, rpath=["$ORIGIN"], cxx=True)
    built = wheel({extension_path(): ext, "pkg/libcore.so": core}, requires=["torch"])
    assert "libcore.so defines" in only(check(built), "export-missing").message


@EVERYWHERE
@pytest.mark.parametrize("sign", ["", "unsigned "])
def test_long_for_long_long(cc, wheel, check, target, sign):
    ours, theirs = f"{sign}long", f"{sign}long long"
    files = project(cc, target, function("EXPORT", ours), function("EXPORT", theirs), caller(ours))
    assert verdicts(check(wheel(files, platform=target.tag))) == {"int64-symbol-mismatch": "error"}
    files = project(cc, target, *[function("EXPORT", theirs)] * 2, caller(theirs))
    assert verdicts(check(wheel(files, platform=target.tag))) == {}


@pytest.mark.parametrize(
    ("target", "rule"),
    [
        (WINDOWS, "int64-symbol-mismatch"),
        (LINUX_32, "int64-symbol-mismatch"),
        (LINUX, "symbol-missing"),
    ],
)
def test_long_for_int_where_both_have_32_bits(cc, wheel, check, target, rule):
    files = project(cc, target, function("EXPORT", "long"), function("EXPORT"), caller("long"))
    assert verdicts(check(wheel(files, platform=target.tag))) == {rule: "error"}


@pytest.mark.parametrize(
    ("target", "right", "wrong"),
    [(MACOS, "long long", "long"), (LINUX_32, "long long", "long"), (LINUX, "long", "long long")],
)
def test_torchs_accessors_are_known_without_torch(cc, wheel, check, target, right, wrong):
    for spelling, expected in ((right, {}), (wrong, {"int64-symbol-mismatch": "error"})):
        source = (
            f"{TENSOR}EXPORT void *use(at::TensorBase &t) {{ return t.data_ptr<{spelling}>(); }}"
        )
        files = {extension_path(target): cc.extension(target, source=source, cxx=True)}
        assert verdicts(check(wheel(files, platform=target.tag, requires=["torch"]))) == expected


@pytest.mark.parametrize("library_is_new", [True, False])
def test_the_two_string_abis(cc, wheel, check, library_is_new):
    abis = [STRINGS % ("", ""), STRINGS % ("inline namespace __cxx11 {", "}")]
    theirs, ours = abis[library_is_new], abis[not library_is_new]
    body = function("EXPORT", "const std::string &")
    files = project(cc, LINUX, ours + body, theirs + body, ours + caller("const std::string &"))
    finding = only(check(wheel(files)), "cxx11-abi-mismatch")
    assert f"-D_GLIBCXX_USE_CXX11_ABI={int(library_is_new)}" in finding.fix


@EVERYWHERE
def test_a_changed_signature_is_shown_with_the_nearest(cc, wheel, check, target):
    files = project(cc, target, function("EXPORT"), function("EXPORT", "int, bool"), caller())
    finding = only(check(wheel(files, platform=target.tag)), "symbol-missing")
    assert finding.severity == "error"
    assert "core::add(int, bool)" in finding.message


@on_linux
@pytest.mark.parametrize(
    ("source", "fails"),
    [
        ("int gone(void); EXPORT void *use = gone;", True),
        ("int PyString_FromString(); EXPORT void *use = PyString_FromString;", True),
        ("__attribute__((weak)) int gone(void); EXPORT void *use = gone;", False),
        ("int PyLong_FromLong(), strlen(); EXPORT void *use[] = {PyLong_FromLong, strlen};", False),
        ("int __gxx_personality_v0(); EXPORT void *use = __gxx_personality_v0;", True),
    ],
)
def test_undefined_symbols_fail_exactly_as_in_python(cc, wheel, check, source, fails):
    built = wheel({extension_path(): cc.extension(LINUX, source=source)})
    assert bool(dlopen_error(built, extension_path())) == fails
    assert verdicts(check(built)) == ({"symbol-missing": "error"} if fails else {})


@on_linux
def test_a_sibling_supplies_symbols_and_a_stranger_does_not(cc, wheel, check):
    giver = cc.library(LINUX, "giver")
    taker = cc.library(LINUX, "taker", "int giver(void); EXPORT void *use = giver;")
    for links, fails in (([taker, giver], False), ([taker], True)):
        ext = cc.extension(LINUX, links=links, rpath=["$ORIGIN"])
        built = wheel({extension_path(): ext, "pkg/libgiver.so": giver, "pkg/libtaker.so": taker})
        assert bool(dlopen_error(built, extension_path())) == fails
        assert [f.fix for f in check(built).findings] == ["Link it to libgiver.so"] * fails


@on_linux
@pytest.mark.parametrize(
    "script", ["V1 { global: core; };", "V1 { global: core; }; V2 { global: other; };"]
)
def test_symbol_versions(cc, wheel, check, tmp_path, script):
    source = "EXPORT int core(void) { return 1; } EXPORT int other(void) { return 1; }"
    (tmp_path / "new").write_text("V2 { global: core; };")
    (tmp_path / "old").write_text(script)
    new, old = (
        cc.library(LINUX, "core", source, ldflags=[f"--version-script={tmp_path / n}"])
        for n in ("new", "old")
    )
    ext = cc.extension(LINUX, calls=["core"], links=[new], rpath=["$ORIGIN"])
    for library, expected in ((old, {"symbol-missing": "error"}), (new, {})):
        built = wheel({extension_path(): ext, "pkg/libcore.so": library})
        assert bool(dlopen_error(built, extension_path())) == bool(expected)
        assert verdicts(check(built)) == expected
    ignored_by_musl = wheel({"pkg/ext.so": ext, "pkg/libcore.so": old}, platform=MUSL.tag)
    assert verdicts(check(ignored_by_musl)) == {}


def test_dynamic_lookup_must_find_a_definition(cc, wheel, check):
    files = {extension_path(MACOS): cc.extension(MACOS, calls=["EVP_sha256", "PyLong_FromLong"])}
    finding = only(check(wheel(files, platform=MACOS.tag)), "symbol-missing")
    assert (finding.severity, finding.details["symbols"]) == ("error", ["EVP_sha256"])


def test_forwarders_and_ordinals(cc, wheel, check):
    source = "int core(void) { return 1; }"
    by_ordinal = cc.library(WINDOWS, "core", source, ldflags=["/export:core,@7,NONAME"])
    by_name = cc.library(WINDOWS, "core")
    forwarding = cc.library(WINDOWS, "core", "int x;", ldflags=["/export:core=real.moved"])
    real, emptied = (
        cc.library(WINDOWS, "real", f"EXPORT int {n}(void) {{ return 1; }}")
        for n in ("moved", "no")
    )
    for linked, shipped, other, resolves in (
        (by_ordinal, by_ordinal, real, True),
        (by_ordinal, by_name, real, False),
        (by_name, forwarding, real, True),
        (by_name, forwarding, emptied, False),
    ):
        ext = cc.extension(WINDOWS, calls=["core"], links=[linked])
        files = {extension_path(WINDOWS): ext, "pkg/core.dll": shipped, "pkg/real.dll": other}
        report = check(wheel(files, platform=WINDOWS.tag))
        assert verdicts(report) == ({} if resolves else {"symbol-missing": "error"})


@pytest.mark.parametrize("target", [LINUX, MACOS, WINDOWS])
def test_an_unindexed_torchs_symbols_are_unchecked_then_counted_or_missing(
    cc, wheel, check, target
):
    old, new = (
        torch_library(cc, target, function("EXPORT", p).replace("core", "at"))
        for p in ("int", "char")
    )
    ext = cc.extension(target, source=caller().replace("core", "at"), links=[old], cxx=True)
    built = wheel({extension_path(target): ext}, platform=target.tag, requires=["torch==2.0.*"])
    alone = check(built)
    assert verdicts(alone) == {}
    assert any(gap.what.startswith("1 symbol from") for gap in alone.unchecked)
    fitting, later = (
        wheel(torch_files(lib), name="torch", version="2.0.1", platform=target.tag)
        for lib in (old, new)
    )
    report = check(built, with_paths=(fitting,))
    assert (verdicts(report), report.artifacts[0].symbols_checked) == ({}, {"torch": 1})
    assert verdicts(check(built, with_paths=(later,))) == {"symbol-missing": "error"}


@pytest.mark.parametrize("target", [LINUX, MACOS, WINDOWS])
@pytest.mark.parametrize(
    "source",
    [
        'extern "C" int PyInit_ext() { return 0; }',
        "EXPORT int PyInit_ext() { return 0; }",
        'extern "C" EXPORT int PyInit_old() { return 0; }',
    ],
)
def test_an_extension_must_export_its_own_initialiser(cc, wheel, check, target, source):
    files = {extension_path(target): cc.build(target, "ext.so", source, cxx=True)}
    assert "PyInit_ext" in only(check(wheel(files, platform=target.tag)), "export-missing").message


def test_a_library_of_ops_needs_no_initialiser(cc, wheel, check):
    init = "import torch\ntorch.ops.load_library(__file__.replace('__init__.py', '_C.abi3.so'))"
    files = {"pkg/_C.abi3.so": cc.library(LINUX, "ops"), "pkg/__init__.py": init}
    assert verdicts(check(wheel(files, requires=["torch"]))) == {}


@pytest.mark.parametrize(
    ("python", "symbol", "expected"),
    [
        ("cp36-abi3", "PyUnicode_AsUTF8AndSize", {"abi3-violation": "error"}),
        ("cp310-abi3", "PyUnicode_AsUTF8AndSize", {}),
        ("cp310-abi3", "PyUnicode_AsUTF8", {"abi3-violation": "error"}),
        ("cp310-abi3", "PySide_Convert", {"symbol-missing": "error"}),
        ("cp311-cp311", "PyUnicode_AsUnicode", {}),
        ("cp312-cp312", "PyUnicode_AsUnicode", {"symbol-missing": "error"}),
    ],
)
def test_pythons_own_symbols(cc, wheel, check, python, symbol, expected):
    built = wheel({"pkg/ext.so": cc.extension(LINUX, calls=[symbol])}, python=python)
    assert verdicts(check(built)) == expected


def test_abi3_on_windows_links_python3_dll(cc, wheel, check):
    for dll, expected in (("python3", {}), ("python311", {"abi3-violation": "error"})):
        python = cc.library(WINDOWS, dll, "EXPORT int PyLong_FromLong(void) { return 0; }")
        files = {"pkg/ext.pyd": cc.extension(WINDOWS, calls=["PyLong_FromLong"], links=[python])}
        assert verdicts(check(wheel(files, platform=WINDOWS.tag, python="cp311-abi3"))) == expected

import pytest

from fixtures.headers.export_macros import switched
from fixtures.headers.exports import API, HEADER, INCLUDE, MISSING, Case
from fixtures.toolchain import LINUX, WINDOWS

ON_DEFINITION = {
    "data": "@ const int zoom = 2;",
    "function": "template <class T> @ T twice(T x) { return x + x; }",
}
ACCEPTED = {
    "inline": "GEO_API inline int twice(int x) { return x + x; }",
    "member": "struct Map { GEO_API int size() const { return 0; } };",
    "not on Windows": "#ifndef _WIN32\nGEO_API const int zoom = 2;\n#endif",
    "marked first": "GEO_API int make();\nstruct Map { friend int make(); };",
}
REDECLARED = {
    "friend": "struct Map { friend @ int make(); };\nGEO_API int make();",
    "forward": "@ int make();\nGEO_API int make();",
}


def project(header, mark=""):
    return Case(header, "", "").files(mark)


def windows_error(judge, files):
    directory = judge.lay_out({**files, "use": INCLUDE})
    flags = ("-Iinclude", "-Werror=dll-attribute-on-redeclaration", "-fno-delayed-template-parsing")
    return judge.compile(directory, "use", WINDOWS.triple, *flags)


@pytest.mark.parametrize("name", ON_DEFINITION)
def test_import_on_a_definition(name, headers, judge):
    faulty, repaired = (project(ON_DEFINITION[name], mark) for mark in ("GEO_API", ""))
    assert [each.rule for each in headers(faulty).findings] == ["export-macro-on-definition"]
    assert "dllimport" in windows_error(judge, faulty)
    assert not headers(repaired).findings
    assert not windows_error(judge, repaired)


@pytest.mark.parametrize("name", REDECLARED)
def test_redeclaration_adds_the_macro(name, headers, judge):
    faulty, repaired = (project(REDECLARED[name], mark) for mark in ("", "GEO_API"))
    assert [each.rule for each in headers(faulty).findings] == ["export-macro-redeclared"]
    assert "redeclaration" in windows_error(judge, faulty)
    assert not headers(repaired).findings
    assert not windows_error(judge, repaired)


@pytest.mark.parametrize("name", ACCEPTED)
def test_what_windows_accepts_is_quiet(name, headers, judge):
    assert not headers(project(ACCEPTED[name])).findings
    assert not windows_error(judge, project(ACCEPTED[name]))


@pytest.mark.parametrize("is_empty", [True, False])
def test_empty_macro_under_hidden_visibility(is_empty, headers, judge):
    case = MISSING["inline function"]
    files = case.files("GEO_API")
    if is_empty:
        files["include/geo/api.h"] = API.replace(' __attribute__((visibility("default")))', "")
    assert [each.rule for each in headers(files).findings] == ["export-macro-empty"] * is_empty
    directory = judge.lay_out({**files, "use": case.program})
    for name in ("src/geo.cpp", "use"):
        assert not judge.compile(
            directory, name, LINUX.triple, "-Iinclude", "-fPIC", "-fvisibility=hidden"
        )
    assert not judge.run(directory, "ld.lld", "-shared", "src/geo.cpp.o", "-o", "libgeo.so")
    linked = judge.run(
        directory, "ld.lld", "-shared", "-z", "defs", "use.o", "libgeo.so", "-o", "a"
    )
    assert ("undefined symbol" in linked) == is_empty
    assert not headers(files | {"CMakeLists.txt": "add_library(geo SHARED src/geo.cpp)"}).findings


@pytest.mark.parametrize("mark", ["GEO_API", "GEO_HIP_API"])
def test_macro_of_another_target(mark, headers, judge):
    files = project("@ extern int devices;\nGEO_HIP_API int start();", mark)
    files[HEADER] = files[HEADER].replace(
        "namespace", switched("GEO_HIP_API", "HIP_BUILD") + "namespace"
    )
    files["src/hip.cpp"] = f"{INCLUDE}int geo::devices;\nint geo::start() {{ return 0; }}"
    files["CMakeLists.txt"] += (
        "add_library(geo_hip SHARED src/hip.cpp)\n"
        "target_compile_definitions(geo_hip PRIVATE HIP_BUILD)"
    )
    is_wrong = mark == "GEO_API"
    found = [(each.rule, each.fix) for each in headers(files).findings]
    assert found == [("export-macro-wrong-library", "Use GEO_HIP_API instead")] * is_wrong
    flags = ("-Iinclude", "-DHIP_BUILD", "-Werror=inconsistent-dllimport")
    error = judge.compile(judge.lay_out(files), "src/hip.cpp", WINDOWS.triple, *flags)
    assert ("dllimport" in error) == is_wrong

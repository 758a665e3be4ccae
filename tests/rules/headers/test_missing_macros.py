import json

import pytest

from builddoctor.model import limits
from fixtures.headers.exports import CMAKE, HEADER, HEALTHY, INCLUDE, MISSING, Case
from fixtures.toolchain import LINUX, WINDOWS

RULE = "export-macro-missing"
INLINE = MISSING["inline function"]


def needed(findings):
    assert {finding.rule for finding in findings} <= {RULE}
    return [(x["name"], x["evidence"]) for each in findings for x in each.details["declarations"]]


def built(judge, files, target=LINUX):
    """The directory of a project whose library has been linked."""
    directory = judge.lay_out(files)
    flags = ["-Iinclude", "-Dgeo_EXPORTS", "-fno-exceptions"]
    if target is WINDOWS:
        link = ["lld-link", "/dll", "/noentry", "/nodefaultlib", "/out:geo.dll"]
    else:
        flags += ["-fPIC", "-fvisibility=hidden"]
        link = ["ld.lld", "-shared", "-o", "libgeo.so"]
    assert not judge.compile(directory, "src/geo.cpp", target.triple, *flags)
    assert not judge.run(directory, *link, "src/geo.cpp.o")
    return directory


def link_error(judge, case, mark):
    directory = built(judge, {**case.files(mark), "use": case.program})
    assert not judge.compile(
        directory, "use", LINUX.triple, "-Iinclude", "-fPIC", "-fno-exceptions"
    )
    return judge.run(
        directory, "ld.lld", "-shared", "-z", "defs", "use.o", "libgeo.so", "-o", "out"
    )


@pytest.fixture
def shipped(judge, wheel):
    def make(files, target=LINUX, **more):
        name = "geo.dll" if target is WINDOWS else "libgeo.so"
        members = {f"pkg/{x}": text for x, text in files.items() if x.startswith("include/")}
        members[f"pkg/lib/{name}"] = built(judge, files, target) / name
        return wheel(members | more, platform=target.tag)

    return make


@pytest.fixture(scope="module")
def found(by_case):
    cases = {(name, mark): x.files(mark) for name, x in MISSING.items() for mark in ("", "GEO_API")}
    return by_case(cases | {(name, ""): case.files() for name, case in HEALTHY.items()})


@pytest.mark.parametrize("name", MISSING)
def test_found_in_sources_as_the_linker_finds_it(name, found, judge):
    case = MISSING[name]
    assert needed(found[name, ""]) == [(case.name, case.evidence)]
    assert found[name, ""][0].fix == "Mark the declaration with GEO_API"
    assert "undefined symbol" in link_error(judge, case, "")
    assert not found[name, "GEO_API"]
    assert not link_error(judge, case, "GEO_API")


@pytest.mark.parametrize("name", MISSING)
def test_proven_by_a_wheels_export_table(name, check, shipped):
    case = MISSING[name]
    findings = check(shipped(case.files()), family="headers").findings
    assert needed(findings) == [(case.name, case.evidence)]
    assert "libgeo.so does not export it" in findings[0].message
    assert not check(shipped(case.files("GEO_API")), family="headers").findings


@pytest.mark.parametrize("name", HEALTHY)
def test_look_alike_is_quiet_and_links(name, found, judge, check, shipped):
    case = HEALTHY[name]
    assert not found[name, ""]
    assert not check(shipped(case.files()), family="headers").findings
    assert not link_error(judge, case, "")


@pytest.mark.parametrize("name", ["private member", "friend operator", "overload"])
def test_a_dlls_table_is_proof_too(name, check, shipped):
    case = MISSING[name]
    findings = check(shipped(case.files(), WINDOWS), family="headers").findings
    assert needed(findings) == [(case.name, case.evidence)]
    assert not check(shipped(case.files("GEO_API"), WINDOWS), family="headers").findings


def test_what_a_library_exports_anyway_is_not_missing(check, shipped):
    case = INLINE._replace(library=f"GEO_API {INLINE.library}")
    assert not check(shipped(case.files()), family="headers").findings


def test_one_macro_is_one_finding(headers):
    both = (INLINE, MISSING["base"])
    case = Case("\n".join(x.header for x in both), "\n".join(x.library for x in both), "")
    [finding] = headers(case.files()).findings
    assert len(finding.locations) == 2


@pytest.mark.parametrize(
    ("cmake", "is_hidden"),
    [
        ("add_library(geo SHARED src/geo.cpp)", True),
        ("add_library(geo src/geo.cpp)", True),
        ("file(GLOB_RECURSE ALL src/*.cpp)\nADD_LIBRARY(geo SHARED ${ALL})", True),
        (
            "function(lib n)\nadd_library(${n} SHARED ${ARGN})\nendfunction()\n"
            "lib(geo src/geo.cpp)",
            True,
        ),
        ("add_library(o OBJECT src/geo.cpp)\nadd_library(geo SHARED $<TARGET_OBJECTS:o>)", True),
        ("add_library(geo STATIC src/geo.cpp)", False),
        ("#[[add_library(a SHARED src/geo.cpp)]]\nadd_library(geo STATIC src/geo.cpp)", False),
        ("set(CMAKE_WINDOWS_EXPORT_ALL_SYMBOLS ON)\nadd_library(geo SHARED src/geo.cpp)", False),
        (f"set(CMAKE_WINDOWS_EXPORT_ALL_SYMBOLS ON)\n{CMAKE}", True),
        (
            "set(CMAKE_WINDOWS_EXPORT_ALL_SYMBOLS ON)\nadd_library(geo SHARED src/geo.cpp)\n"
            "set_source_files_properties(a.cu TARGET_DIRECTORY geo PROPERTIES\n"
            "  COMPILE_OPTIONS -fvisibility=hidden)",
            False,
        ),
    ],
)
def test_the_build_says_whether_it_is_hidden(headers, cmake, is_hidden):
    report = headers(INLINE.files() | {"CMakeLists.txt": cmake})
    assert (bool(needed(report.findings)), report.unchecked) == (is_hidden, ())


def test_flags_that_grow_under_many_conditions(headers):
    grown = "".join(
        f'if(A{n})\nset(CMAKE_CXX_FLAGS "${{CMAKE_CXX_FLAGS}} -f{n}")\nendif()\n' for n in range(60)
    )
    assert needed(headers(INLINE.files() | {"CMakeLists.txt": grown + CMAKE}).findings)


def test_data_is_not_imported_by_export_all(headers):
    cmake = "set(CMAKE_WINDOWS_EXPORT_ALL_SYMBOLS ON)\nadd_library(geo SHARED src/geo.cpp)"
    case = Case("@ extern int zoom;\nint snap(int);", "int zoom;\nint snap(int) { return 0; }", "")
    assert needed(headers(case.files() | {"CMakeLists.txt": cmake}).findings) == [
        ("geo::zoom", "data")
    ]
    assert not headers(case.files("GEO_API") | {"CMakeLists.txt": cmake}).findings


@pytest.mark.parametrize(("sources", "expected"), [("", 1), ("src/geo.cpp", 0)])
def test_another_target_uses_it(headers, sources, expected):
    cmake = f"{CMAKE}add_executable(tool tool.cpp {sources})\ntarget_link_libraries(tool geo)"
    files = HEALTHY["unused"].files() | {"CMakeLists.txt": cmake}
    files["tool.cpp"] = f"{INCLUDE}int main() {{ return geo::snap(1); }}"
    assert needed(headers(files).findings) == [("geo::snap", "other target")] * expected


def test_a_private_header_is_not_for_users(headers):
    files = HEALTHY["unused"].files()
    files["src/grid.h"] = f"{INCLUDE}inline int grid() {{ return geo::snap(1); }}"
    assert not headers(files).findings
    files["include/geo/grid.h"] = files.pop("src/grid.h")
    assert needed(headers(files).findings) == [("geo::snap", "inline use")]


def test_a_c_library_does_not_promise_its_cxx(headers):
    files = INLINE.files()
    for name in (HEADER, "src/geo.cpp"):
        files[name] = files[name].replace(
            "namespace geo {\nGEO_API int version();",
            'extern "C" GEO_API int version();\nnamespace geo {',
        )
        files[name] = files[name].replace(
            "namespace geo {\nint version() { return 1; }",
            "int version() { return 1; }\nnamespace geo {",
        )
    assert not headers(files).findings


@pytest.mark.parametrize(("flags", "expected"), [("-Dgeo_EXPORTS -fvisibility=hidden", 1), ("", 0)])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_compile_commands_give_the_flags(headers, flags, expected, encoding):
    files = INLINE.files()
    files["CMakeLists.txt"] = (
        "set(CMAKE_WINDOWS_EXPORT_ALL_SYMBOLS ON)\nadd_library(geo SHARED src/geo.cpp)"
    )
    command = f"c++ {flags} -o CMakeFiles/geo.dir/src/geo.cpp.o -c /work/geo/src/geo.cpp"
    entry = {"directory": "/work/geo/build", "file": "/work/geo/src/geo.cpp", "command": command}
    files["build/compile_commands.json"] = json.dumps([entry]).encode(encoding)
    assert len(needed(headers(files).findings)) == expected


@pytest.mark.parametrize("text", ["[{", "{}", '[{"file": 1}]'])
def test_damaged_compile_commands_are_named(headers, text):
    report = headers(INLINE.files() | {"compile_commands.json": text})
    assert report.exit_status == 3
    assert "compile_commands.json" in report.unchecked[0].reason


def test_check_skims_many_headers_and_says_so(check, shipped):
    both = (INLINE, MISSING["friend operator"])
    case = Case("\n".join(x.header for x in both), "\n".join(x.library for x in both), "")
    padding = {"pkg/include/geo/big.h": "// padding\n" * (limits.FOLLOWED_BYTES // 10)}
    path = shipped(case.files(), **padding)

    def run(**options):
        report = check(path, **options)
        told = any("only skims 2 MB" in each.reason for each in report.unchecked)
        return len(needed([each for each in report.findings if each.rule == RULE])), told

    assert run() == (1, True)
    assert run(family="headers") == run(strict=True) == (2, False)


@pytest.mark.parametrize(("beside", "expected"), [("other.h", 1), ("geo.cpp", 0)])
def test_a_wheels_header_beside_its_sources_is_private(check, shipped, beside, expected):
    header = f"{INCLUDE}inline int grid() {{ return geo::snap(1); }}"
    path = shipped(HEALTHY["unused"].files(), **{"pkg/geo/grid.h": header, f"pkg/geo/{beside}": ""})
    assert len(needed(check(path, family="headers").findings)) == expected

import pytest

from fixtures.headers import streams
from fixtures.headers.streams import GUARDED, HEALTHY, NOT_INLINE, WITHOUT_OSTREAM

# Enough of a stream for a linker, without the seconds that the real one takes to compile.
SMALL_OSTREAM = "namespace std { struct ostream { ostream& operator<<(float); }; }\n"
INCLUDING = '#include "half.h"\n'


def defining(text):
    return {"half.h": streams.OSTREAM + streams.PLAIN + text}


@pytest.fixture(scope="module")
def found(by_case):
    cases = {("guarded", name): files for name, (files, _) in GUARDED.items()}
    cases |= {("include", name): files for name, files in WITHOUT_OSTREAM.items()}
    cases |= {("linkage", name): defining(text) for name, text in NOT_INLINE.items()}
    cases |= {("healthy", name): files for name, files in HEALTHY.items()}
    return by_case({**cases, "repaired": streams.UNGUARDED})


@pytest.mark.parametrize("name", GUARDED)
def test_guard_makes_printing_ambiguous(name, found, judge):
    [finding] = found["guarded", name]
    assert (finding.rule, finding.details["macros"]) == ("stream-operator-guarded", ["TINY"])
    assert "operator<<" in finding.locations[0].excerpt
    files, flags = GUARDED[name]
    directory = judge.lay_out({**files, "use.cpp": streams.PRINTING})
    assert "ambiguous" in judge.compile_with_library(directory, "use.cpp", *flags)


@pytest.mark.parametrize("name", WITHOUT_OSTREAM)
def test_stream_is_not_defined(name, found, judge):
    assert [finding.rule for finding in found["include", name]] == ["stream-operator-include"]
    directory = judge.lay_out({**WITHOUT_OSTREAM[name], "use.cpp": INCLUDING})
    assert "half.h" in judge.compile_with_library(directory, "use.cpp")


def link_twice(judge, files):
    directory = judge.lay_out({**files, "ostream": SMALL_OSTREAM, "a": INCLUDING, "b": INCLUDING})
    for name in "ab":
        assert not judge.compile(directory, name, "x86_64-linux-gnu", "-fPIC")
    return judge.run(directory, "ld.lld", "-shared", "a.o", "b.o", "-o", "out.so")


@pytest.mark.parametrize("name", NOT_INLINE)
def test_operator_is_defined_twice(name, found, judge):
    assert [finding.rule for finding in found["linkage", name]] == ["stream-operator-linkage"]
    assert "duplicate symbol" in link_twice(judge, defining(NOT_INLINE[name]))


def test_repaired_header_compiles_prints_and_links(found, judge):
    assert not found["repaired"]
    directory = judge.lay_out({**streams.UNGUARDED, "use.cpp": streams.PRINTING})
    assert not judge.compile_with_library(directory, "use.cpp", "-DTINY")
    assert not link_twice(judge, streams.UNGUARDED)


@pytest.mark.parametrize("name", HEALTHY)
def test_look_alike_is_not_accused(name, found):
    assert not found["healthy", name]


def test_absent_include_is_unchecked_until_it_is_given(headers, judge):
    files = {"half.h": f"#include <other/io.h>\n{streams.PLAIN}{streams.INLINE}"}
    report = headers(files)
    assert not report.findings
    assert "half.h" in report.unchecked[0].what

    report = headers(files, with_paths=(judge.lay_out({"include/other/io.h": streams.OSTREAM}),))
    assert (report.findings, report.unchecked) == ((), ())

    report = headers(files, include_dirs=(judge.lay_out({"other/io.h": streams.IOSFWD}),))
    assert [finding.rule for finding in report.findings] == ["stream-operator-include"]


def test_include_chain_past_the_limit_is_not_a_pass(headers):
    chain = {f"{n}.h": f'#include "{n + 1}.h"\n' for n in range(250)} | {"250.h": '#include "0.h"'}
    report = headers({**chain, "half.h": f'#include "0.h"\n{streams.PLAIN}{streams.INLINE}'})
    assert report.exit_status == 3
    assert "includes below" in report.unchecked[0].reason


DEVICE = "#pragma once\n#include <iosfwd>\nnamespace pkg { struct Device {}; }\n"
PRINT = "std::ostream& operator<<(std::ostream&, const pkg::Device&);\n"
# As in a logging library, the template comes before the operator.
LOGGER = "template <class T> void log(std::ostream& out, const T& value) { out << value; }\n"
PLACES = {
    "global": (DEVICE, PRINT, True),
    "another namespace": (DEVICE, f"namespace io {{ {PRINT} }}", True),
    "by a using-directive": (DEVICE, f"using namespace pkg;\n{PRINT.replace('pkg::', '')}", True),
    "enumeration": (DEVICE.replace("struct", "enum class"), PRINT, True),
    "its own": (DEVICE, f"namespace pkg {{ {PRINT} }}", False),
    "forwarded": (DEVICE, f"{PRINT}namespace pkg {{ using ::operator<<; }}", False),
    "inline namespace": (DEVICE, f"namespace pkg {{ inline namespace v1 {{ {PRINT} }} }}", False),
    "its base's": ("struct Base {};\n" + DEVICE.replace("Device", "Device : Base"), PRINT, False),
    "opened by a macro": (
        DEVICE + "#define BEGIN_NAMESPACE namespace pkg {\n#define END_NAMESPACE }\n",
        f"BEGIN_NAMESPACE\n{PRINT}END_NAMESPACE",
        False,
    ),
}


@pytest.mark.parametrize("name", PLACES)
def test_operator_outside_its_types_namespace(name, headers, judge):
    device, declaration, is_lost = PLACES[name]
    files = {"device.h": device, "print.h": f'#include "device.h"\n{declaration}\n'}
    found = [(each.rule, each.details["types"]) for each in headers(files).findings]
    assert found == [("stream-operator-namespace", ["pkg::Device"])] * is_lost
    user = f'#include <iosfwd>\n{LOGGER}#include "print.h"\n'
    user += "void f(std::ostream& o) { log(o, pkg::Device()); }"
    directory = judge.lay_out({**files, "iosfwd": f"#pragma once\n{SMALL_OSTREAM}", "use": user})
    assert bool(judge.compile(directory, "use", "x86_64-linux-gnu")) == is_lost

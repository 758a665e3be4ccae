import importlib.util
import shlex

import pytest

from builddoctor.model import limits
from builddoctor.model.errors import UsageError
from fixtures.headers import streams
from fixtures.toolchain import ZIG

ONLY = {"select": ("header-does-not-compile",), "compile": True}
LONG_ON_LINUX = """#pragma once
#include <stdint.h>
#ifdef __linux__
static_assert(__is_same(long, int64_t), "long on Linux");
#endif
namespace pkg {}
"""


def test_one_error_is_one_finding_for_the_targets_it_hits(check, wheel):
    def compiled(text):
        files = {"pkg/include/pkg/scalar.h": text, "pkg/include/all.h": "#include <pkg/scalar.h>"}
        return check(wheel(files), targets=("armv7-linux", "x86_64-windows"), **ONLY)

    [finding] = compiled(LONG_ON_LINUX).findings
    assert (finding.severity, finding.details["targets"]) == ("error", ["armv7-linux"])
    assert "long on Linux" in finding.message
    places = [(place.path, place.line) for place in finding.locations]
    assert places == [("pkg/include/all.h", None), ("pkg/include/pkg/scalar.h", 4)]
    assert compiled(LONG_ON_LINUX.replace("__linux__", "__LP64__")).exit_status == 0


def test_probe_finds_a_rival_that_another_header_declares(headers):
    half = f"{streams.OSTREAM}struct Half {{ float v; operator float() const; }};\n"
    rival = """#include "half.h"
struct Scalar { Scalar(Half); };
std::ostream& operator<<(std::ostream&, const Scalar&);
"""
    files = {"half.h": f"{half}#ifndef TINY\n{streams.INLINE}#endif\n", "format.h": rival}
    [finding] = headers(files, **ONLY).findings
    assert (finding.details["headers"], finding.details["macro"]) == (["format.h"], "TINY")
    assert "ambiguous" in finding.message
    repaired = files | {"half.h": half + streams.INLINE}
    assert headers(repaired, headers=("half.h",), **ONLY).exit_status == 0


def test_c_and_newer_cxx_pass(headers):
    files = {"c.h": "int copy(int *restrict new);", "new.hpp": "template <class> concept C = true;"}
    assert headers(files, **ONLY).exit_status == 0


def test_companions_directories_and_defines_reach_the_compiler(headers, wheel, judge):
    files = {"api.hpp": "#include <dep/a.h>\n#include <b.h>\nstatic_assert(A + B == SUM);"}
    report = headers(files, **ONLY)
    assert (report.exit_status, report.findings) == (3, ())
    assert "dep/a.h is not at hand" in report.unchecked[0].reason
    given = {
        "with_paths": (wheel({"dep/include/dep/a.h": "#define A 1"}, name="dep"),),
        "include_dirs": (judge.lay_out({"b.h": "#define B 2"}),),
    }
    assert headers(files, defines=("SUM=3",), **given, **ONLY).exit_status == 0
    assert headers(files, defines=("SUM=4",), **given, **ONLY).exit_status == 1


def test_a_wheels_own_missing_header_is_an_error(check, wheel):
    [finding] = check(wheel({"pkg/api.h": "#include <pkg/gone.h>"}), **ONLY).findings
    assert "pkg/gone.h" in finding.message


def test_what_is_skipped_is_listed(headers):
    files = {"part.hpp": '#error "include all.hpp"', "win32/io.h": "?", "kernel.cuh": "?"}
    files["include/Makefile"] = "all:"
    report = headers(files, **ONLY)
    assert (report.exit_status, len(report.unchecked)) == (0, 3)


def test_given_compiler_is_used(headers):
    command = shlex.join([ZIG.replace("\\", "/"), "c++", "-std=c++17", "-DGIVEN"])
    assert headers({"a.hpp": "static_assert(GIVEN);"}, compiler=command, **ONLY).exit_status == 0
    with pytest.raises(UsageError, match="--compiler"):
        headers({"a.hpp": ""}, compiler="'clang", **ONLY)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"compiler": "no-such-compiler"}, "cannot run the compiler no-such-compiler"),
        ({"targets": ("aarch64-android",)}, "NDK"),
        ({"headers": ("b.h",)}, "matches no header"),
        ({"compile": False}, "pass --compile"),
    ],
)
def test_what_cannot_be_compiled_is_exit_3(headers, options, reason):
    report = headers({"a.h": ""}, **ONLY | options)
    assert report.exit_status == 3
    assert reason in report.unchecked[0].reason


def test_missing_zig_gives_the_install_command(headers, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    report = headers({"a.h": ""}, **ONLY)
    assert report.exit_status == 3
    assert "pip install 'builddoctor[compile]'" in report.unchecked[0].reason


def test_too_many_headers_ask_for_a_choice(headers):
    report = headers({f"{n}.h": "" for n in range(limits.COMPILED_HEADERS + 1)}, **ONLY)
    assert report.exit_status == 3
    assert "--header" in report.unchecked[0].reason

from fixtures.headers.export_macros import HELPERS

API = """#ifndef API_H
#define API_H
#include <pkg/base.h>
#include <pkg/detail/config.h>
#include "sibling.h"
#endif
"""
SHIPPED = {"include/pkg/api.h": API, "include/pkg/base.h": HELPERS}
LEFT_OUT = {"include/pkg/detail/config.h": "", "include/pkg/sibling.h": ""}


def test_absent_headers_are_one_note(check, wheel, judge):
    [finding] = check(wheel(SHIPPED), family="headers").findings
    assert (finding.rule, finding.severity) == ("header-not-shipped", "note")
    assert finding.details["missing"] == ["pkg/detail/config.h", "sibling.h"]
    assert [place.line for place in finding.locations] == [4, 5]
    assert not check(wheel(SHIPPED | LEFT_OUT), family="headers").findings

    def compiled(files):
        directory = judge.lay_out(files)
        return judge.compile(directory, "include/pkg/api.h", "x86_64-linux-gnu", "-Iinclude")

    assert "file not found" in compiled(SHIPPED)
    assert not compiled(SHIPPED | LEFT_OUT)


def test_a_companion_may_ship_them(check, wheel):
    report = check(wheel(SHIPPED), family="headers", with_paths=(wheel(LEFT_OUT, name="other"),))
    assert not report.findings


def test_others_and_optional_headers_are_not_missed(headers):
    text = """#include <vector>
#include "Python.h"
#include "cuda_runtime.h"
#include <tbb/task.h>
#include PKG_CONFIG
#include "version.h"
/*
#include <pkg/commented.h>
*/
#ifdef WITH_GPU
#include <pkg/gpu.h>
#endif
int f();
"""
    assert not headers({"pkg/tbb/api.h": text, "pkg/version.h.in": ""}).findings


def test_a_part_of_boost_or_a_wrapper_for_apples_sdk_does_not_make_the_rest_its_own(headers):
    names = ["boost/config.hpp", "Metal/Metal.hpp", "pkg/base.h"]
    absent = ["boost/any.hpp", "Metal/Metal.h", "pkg/gone.h"]
    files = {f"include/{name}": "" for name in names}
    files["include/pkg/api.h"] = "".join(f"#include <{name}>\n" for name in names + absent)
    [finding] = headers(files).findings
    assert finding.details["missing"] == ["pkg/gone.h"]

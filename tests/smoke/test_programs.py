"""Shipped executables are started far enough to load, and no further."""

import os
import platform
import shutil

import pytest

from builddoctor.model.findings import Severity
from fixtures.toolchain import LINUX_ARM

ARM_LOADER = "/lib/ld-linux-aarch64.so.1"
WORKS = '#include <stdio.h>\nint main(void) {{ return !fopen("{}", "w"); }}'
LISTS = """
#include <string.h>
__attribute__((constructor)) static void registration(void) {{ {start}; }}
int main(int count, char **words) {{
  if (count < 2 || strcmp(words[1], "--gtest_list_tests")) __builtin_trap();
  return {status};
}}
"""


@pytest.fixture
def shipping(package, host):
    """A wheel with a library, and a program that needs it."""
    library = host.library("libcore.so")

    def make(path, rpath=None, more=(), **source):
        program = host.program("program", links=[library], rpath=rpath, **source)
        return package(
            {"pkg/__init__.py": "", "pkg/lib/libcore.so": library, path: program, **dict(more)}
        )

    return make


def test_a_test_executable_without_a_runpath_is_found(smoke, shipping):
    (finding,) = smoke(shipping("pkg/bin/test_shim")).findings
    assert (finding.rule, finding.severity) == ("smoke-test-binary", Severity.ERROR)
    assert finding.message == "test_shim does not start: libcore.so is not found"
    assert smoke(shipping("pkg/bin/test_shim", "$ORIGIN/../lib")).findings == ()


def test_a_wrapper_may_set_the_library_path(smoke, shipping):
    wrapper = {"pkg-1.0.data/scripts/tool": '#!/bin/sh\nLD_LIBRARY_PATH=$lib exec $bin/tool "$@"\n'}
    (finding,) = smoke(shipping("pkg/bin/tool", more=wrapper)).findings
    assert finding.severity is Severity.WARNING


@pytest.mark.parametrize("flags", [(), ("-static",)], ids=["dynamic", "static"])
def test_a_program_does_none_of_its_work(smoke, package, host, tmp_path, flags):
    program = host.program("tool", WORKS.format(tmp_path / "ran"), flags=flags)
    report = smoke(package({"pkg/__init__.py": "", "pkg-1.0.data/scripts/test_tool": program}))
    assert report.findings == ()
    assert report.smoke[0].passed == (1 if flags else 2)
    assert not (tmp_path / "ran").exists()


def test_an_undefined_symbol_is_found(smoke, package, host):
    source = "int helper(void); int main(void) { return helper(); }"
    program = host.program("tool", source, links=[host.library("libcore.so")], rpath="$ORIGIN")
    files = {"pkg/test_tool": program, "pkg/libcore.so": host.library("libcore.so", "int other;")}
    (finding,) = smoke(package(files)).findings
    assert (finding.severity, finding.details["symbol"]) == (Severity.ERROR, "helper")


@pytest.mark.parametrize(
    ("start", "status", "found"),
    [("", 0, 0), ("", 1, 0), ("for (;;)", 0, 0), ("__builtin_abort()", 0, 1)],
    ids=["lists", "exits 1", "hangs", "aborts"],
)
def test_a_test_suite_is_only_asked_for_its_list(smoke, shipping, start, status, found):
    source = LISTS.format(start=start, status=status)
    report = smoke(shipping("pkg/test/suite", "$ORIGIN/../lib", source=source), case_timeout=3)
    assert ["SIGABRT" in finding.message for finding in report.findings] == [True] * found
    assert report.smoke[0].not_exercised == (start == "for (;;)")


def test_a_loader_from_the_build_machine_is_found(smoke, package, host):
    flags = ["-Wl,--dynamic-linker=/opt/build/ld-linux-x86-64.so.2"]
    (finding,) = smoke(package({"pkg/tool": host.program("tool", flags=flags)})).findings
    assert "its loader, /opt/build/ld-linux-x86-64.so.2, does not exist" in finding.message


@pytest.mark.skipif(
    platform.machine() != "x86_64"
    or not shutil.which("qemu-aarch64")
    or not os.path.exists(f"/usr/aarch64-linux-gnu{ARM_LOADER}"),
    reason="needs qemu-user and libc6-arm64-cross",
)
@pytest.mark.parametrize("rpath", [(), ("$ORIGIN/../lib",)], ids=["faulty", "repaired"])
def test_another_architecture_is_started_through_qemu(smoke, wheel, cc, rpath):
    library = cc.library(LINUX_ARM, "core")
    options = {"links": [library], "rpath": rpath, "ldflags": ("--dynamic-linker", ARM_LOADER)}
    program = cc.program(LINUX_ARM, "test_core", calls=["core"], **options)
    files = {"pkg/lib/libcore.so": library, "pkg/bin/test_core": program}
    report = smoke(wheel(files, platform=LINUX_ARM.tag))
    assert [item.details["library"] for item in report.findings] == (
        [] if rpath else ["libcore.so"]
    )
    # That proves nothing of the wheel's modules, so it is not a result for `cpu`.
    assert [(item.device, item.passed) for item in report.smoke] == [("qemu-aarch64", len(rpath))]
    assert "its tags do not fit" in report.unchecked[0].reason


def test_a_program_is_loaded_though_its_mode_forbids_running_it(smoke, package, host):
    program = host.program("tool", links=[host.library("libgone.so")]).read_bytes()
    report = smoke(package({"pkg/test_tool": program}))  # bytes get mode 644
    found = {finding.rule: finding.details.get("library") for finding in report.findings}
    assert found == {"smoke-test-binary": "libgone.so", "not-executable": None}

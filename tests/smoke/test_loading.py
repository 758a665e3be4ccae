"""The load stage: what is the wheel's fault, and what is not."""

import pytest

from builddoctor.model.findings import ExitStatus, Severity
from fixtures.smoke.native import SUFFIX

SWALLOW = """
import ctypes, os
try:
    ctypes.CDLL(os.path.join(os.path.dirname(__file__), {!r}))
except OSError:
    pass
"""
CALLS_HELPER = "int helper(void); int work(void) { return helper(); }"


def verdicts(report):
    return [(finding.rule, finding.severity) for finding in report.findings]


@pytest.fixture
def needing(host):
    """A library that needs another, which nothing ships unless a test does."""
    return lambda name, needed, **more: host.library(
        name, CALLS_HELPER, links=[host.library(needed)], **more
    )


def test_a_sound_wheel_without_torch_gets_a_cpu_result(smoke, package, host, needing):
    # libleaf is found only through the RPATH that libmid inherits from the module.
    mid = needing("libmid.so", "libleaf.so")
    module = host.module("ext", links=[mid], rpath="$ORIGIN/libs,--disable-new-dtags")
    libraries = {"pkg/libs/libmid.so": mid, "pkg/libs/libleaf.so": host.library("libleaf.so")}
    report = smoke(package({"pkg/__init__.py": "", f"pkg/ext{SUFFIX}": module, **libraries}))
    assert report.findings == report.unchecked == ()
    assert [(item.device, item.passed, item.failed) for item in report.smoke] == [("cpu", 4, 0)]


def test_the_true_cause_is_given_for_a_misleading_import_error(smoke, package, needing):
    source = SWALLOW.format("libops.so") + "raise RuntimeError('operator does not exist')"
    files = {"pkg/__init__.py": source, "pkg/libops.so": needing("libops.so", "libc10_cuda.so")}
    report = smoke(package(files))
    (finding,) = report.findings
    assert (finding.severity, finding.details["library"]) == (Severity.ERROR, "libc10_cuda.so")
    assert "users see only: RuntimeError: operator does not exist" in finding.message
    assert [location.path for location in finding.locations] == ["pkg/libops.so"]
    assert report.smoke[0].failed == 1


def test_a_swallowed_load_error_is_found(smoke, package, host, needing):
    files = {
        "pkg/__init__.py": SWALLOW.format("libops.so"),
        "pkg/libops.so": needing("libops.so", "libgone.so", rpath="$ORIGIN"),
    }
    (finding,) = smoke(package(files)).findings
    assert (finding.rule, finding.severity) == ("smoke-import", Severity.ERROR)
    assert "libgone.so is not found; the package hides the error" in finding.message
    assert smoke(package({**files, "pkg/libgone.so": host.library("libgone.so")})).findings == ()


def test_modules_that_nothing_imports_share_one_finding(smoke, package, host):
    files = {
        f"pkg/{name}{SUFFIX}": host.module(name, "absent()", "void absent(void);")
        for name in ("one", "two")
    }
    (finding,) = smoke(package({"pkg/__init__.py": "", **files})).findings
    assert finding.message == "2 files do not load: nothing defines absent"
    assert (finding.severity, len(finding.locations)) == (Severity.ERROR, 2)


def test_a_crash_on_import_names_the_library(smoke, package, host):
    files = {
        "pkg/__init__.py": "from . import ext",
        f"pkg/ext{SUFFIX}": host.module("ext", "abort()"),
    }
    (finding,) = smoke(package(files)).findings
    assert f"crashes the process (SIGABRT) while loading pkg/ext{SUFFIX}" in finding.message


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import time; time.sleep(600)", "gives no answer in 3 seconds"),
        ("raise SystemExit(0)", "fails with SystemExit"),
        ("import os; os._exit(0)", "ends the process (exit status 0)"),
        ("input()", "fails with EOFError"),
        ("import not_required", "No module named 'not_required'"),
    ],
)
def test_an_import_that_does_not_finish_is_an_error(smoke, package, source, words):
    (finding,) = smoke(package({"pkg/__init__.py": source}), case_timeout=3).findings
    assert finding.severity is Severity.ERROR
    assert words in finding.message


def test_output_cannot_disturb_the_protocol(smoke, package):
    source = "import os\nos.write(1, b'{\"value\": 1}\\n\\xff' * 100000)\nprint('{')"
    report = smoke(package({"pkg/__init__.py": source}))
    assert (report.findings, report.smoke[0].passed) == ((), 1)


@pytest.mark.parametrize(
    ("name", "needed", "external", "reason"),
    [
        ("libgpu.so", "libcudart.so.99", (), "the CUDA libraries"),
        ("libgpu.so", "libnvidia-ml.so.99", (), "driver"),
        ("libplugin.so", "liblicensed.so.1", ("liblicensed*",), "users supply"),
    ],
)
def test_optional_libraries_are_listed_not_blamed(
    smoke, package, host, needing, name, needed, external, reason
):
    files = {
        "pkg/__init__.py": SWALLOW.format("libcore_cpu.so"),
        "pkg/libcore_cpu.so": host.library("libcore_cpu.so"),
        f"pkg/{name}": needing(name, needed),
    }
    report = smoke(package(files), external=external)
    (gap,) = report.unchecked
    assert (gap.what, gap.required) == (f"{name} ({needed})", False)
    assert reason in gap.reason
    assert report.findings == ()


def test_a_wheel_that_needs_a_driver_is_neither_failed_nor_proven(smoke, package, host):
    module = host.module("ext", links=[host.library("libnvidia-ml.so.99")])
    wheel = package({"pkg/__init__.py": "from . import ext", f"pkg/ext{SUFFIX}": module})
    report = smoke(wheel)
    assert (report.findings, report.smoke) == ((), ())
    assert report.exit_status is ExitStatus.INCOMPLETE


def test_a_run_confirms_what_inspection_found_and_does_not_repeat_it(smoke, package, host):
    module = host.module("ext", links=[host.library("libodbc.so.99")])
    wheel = package({"pkg/__init__.py": "from . import ext", f"pkg/ext{SUFFIX}": module})
    assert verdicts(smoke(wheel)) == [("smoke-import", Severity.ERROR)]
    (finding,) = smoke(wheel, family=None).findings
    assert (finding.rule, finding.details["confirmed_by"]) == ("library-missing", "smoke-import")


def test_a_run_that_is_surer_than_inspection_stands_alone(smoke, package, host):
    module = host.module("ext", links=[host.library("libodbc.so.99")])
    wheel = package({"pkg/__init__.py": "from . import ext", f"pkg/ext{SUFFIX}": module})
    report = smoke(wheel, family=None, severities={"library-missing": "warning"})
    assert verdicts(report) == [("smoke-import", Severity.ERROR)]


def test_a_run_settles_a_library_that_inspection_left_open(smoke, package, host):
    module = host.module("ext", links=[host.library("libgomp.so.1")])
    wheel = package({"pkg/__init__.py": "from . import ext", f"pkg/ext{SUFFIX}": module})
    static, run = (smoke(wheel, family=None, external="libgomp*", smoke=x) for x in (False, True))
    assert "external" in [gap.kind for gap in static.unchecked]
    assert (run.unchecked, run.artifacts[0].supplied_by_run) == ((), ("libgomp.so.1",))


def test_a_plug_in_may_take_symbols_from_its_host(smoke, package, host):
    files = {
        "pkg/__init__.py": "",
        "pkg/libhost.so": host.library("libhost.so"),
        "pkg/plugins/libplugin.so": host.library("libplugin.so", CALLS_HELPER),
    }
    assert smoke(package(files)).findings == ()


def test_a_module_in_a_subpackage_with_an_optional_dependency_is_still_loaded(smoke, package, host):
    files = {
        "pkg/__init__.py": "",
        "pkg/gui/__init__.py": "import absent_toolkit",
        f"pkg/gui/ext{SUFFIX}": host.module("ext"),
    }
    report = smoke(package(files))
    assert (report.findings, report.smoke[0].passed) == ((), 2)


def test_stray_scripts_and_tests_are_not_imported(smoke, package):
    strays = dict.fromkeys(("setup.py", "tests/__init__.py", "a b.py"), "raise SystemExit(1)")
    report = smoke(package({"space/pkg/__init__.py": "", **strays}))
    assert (report.findings, report.smoke[0].passed) == ((), 1)


def test_a_broken_dependency_is_not_blamed_on_the_wheel(smoke, package):
    dependency = package({"dep/__init__.py": "import its_own_requirement"}, name="dep")
    wheel = package({"pkg/__init__.py": "import dep"}, requires=["dep"])
    report = smoke(wheel, with_paths=(dependency,))
    assert report.findings == ()
    assert "dep/__init__.py, not the wheel's" in report.unchecked[0].reason.replace("\\", "/")


def test_a_file_name_stays_text_in_a_reproducer(smoke, package, needing):
    name = "lib'+exit(7)+\"{x}.so"
    files = {"pkg/__init__.py": SWALLOW.format(name), f"pkg/{name}": needing("a.so", "libgone.so")}
    (finding,) = smoke(package(files)).findings
    code = compile(finding.details["reproducer"], "reproducer", "exec")
    assert f"/pkg/{name}" in code.co_consts
    assert "exit" not in code.co_names


@pytest.mark.parametrize(
    ("source", "severity"),
    [
        ("import pkg.cuda", Severity.ERROR),
        ("print(gpu)", Severity.ERROR),
        ("raise RuntimeError('no CUDA device was found')", Severity.ERROR),
    ],
)
def test_the_words_of_an_exception_excuse_nothing(smoke, package, source, severity):
    assert verdicts(smoke(package({"pkg/__init__.py": source}))) == [("smoke-import", severity)]


def test_a_deliberate_refusal_by_a_wheel_for_a_gpu_is_a_warning(smoke, package, needing):
    files = {"pkg/libgpu.so": needing("libgpu.so", "libcuda.so.99")}
    for source, severity in (("raise RuntimeError('no')", "warning"), ("1 / 0", "error")):
        report = smoke(package(files | {"pkg/__init__.py": source}))
        assert verdicts(report) == [("smoke-import", severity)]


def test_names_that_differ_in_a_number_are_not_builds_of_one_library(smoke, package, host):
    files = {
        "pkg/__init__.py": "",
        f"pkg/_sha1{SUFFIX}": host.module("_sha1", "abort()"),
        f"pkg/_sha256{SUFFIX}": host.module("_sha256"),
    }
    assert verdicts(smoke(package(files))) == [("smoke-import", Severity.ERROR)]


@pytest.mark.parametrize(
    ("needed", "is_fault"),
    [
        ("libvalidate.so", True),
        ("libur_rtde.so", True),
        ("libva.so.99", False),
        ("libur_loader.so.99", False),
    ],
)
def test_a_name_that_only_starts_like_a_drivers_is_no_driver(
    smoke, package, host, needed, is_fault
):
    module = host.module("ext", links=[host.library(needed)])
    wheel = package({"pkg/__init__.py": "from . import ext", f"pkg/ext{SUFFIX}": module})
    assert (smoke(wheel).exit_status is ExitStatus.FAILED) == is_fault


def test_a_library_that_needs_one_that_failed_is_not_a_second_fault(smoke, package, host, needing):
    core = needing("libcore.so", "libcodec.so")
    files = {"pkg/libcore.so": core, "pkg/libops.so": host.library("libops.so", links=[core])}
    (finding,) = smoke(package({"pkg/__init__.py": SWALLOW.format("libcore.so"), **files})).findings
    assert finding.details["library"] == "libcodec.so"


def test_a_platform_wheel_that_has_lost_its_extension_fails(smoke, package, host):
    files = {"pkg/__init__.py": "try:\n    from . import fast\nexcept ImportError:\n    pass"}
    (finding,) = smoke(package(files)).findings
    assert (finding.severity, finding.details["module"]) == (Severity.ERROR, "pkg.fast")
    assert smoke(package({**files, f"pkg/fast{SUFFIX}": host.module("fast")})).findings == ()
    assert smoke(package(files, platform="any", python="py3-none")).findings == ()


def test_builds_that_all_lack_a_library_are_no_alternatives(check, package, host, needing):
    source = """
import ctypes, os
for version in (2, 1):
    try:
        ctypes.CDLL(os.path.join(os.path.dirname(__file__), f"libcore{version}.so"))
        ctypes.CDLL(os.path.join(os.path.dirname(__file__), f"libops{version}.so"))
        break
    except OSError:
        pass
"""
    files = {"pkg/__init__.py": source}
    for version in (1, 2):
        core = needing(f"libcore{version}.so", f"libcodec{version}.so")
        ops = host.library(f"libops{version}.so", CALLS_HELPER, links=[core], rpath="$ORIGIN")
        files |= {f"pkg/{core.name}": core, f"pkg/{ops.name}": ops}
    report = check(package(files), select=("library-missing",))
    assert set(verdicts(report)) == {("library-missing", Severity.ERROR)}


def test_a_library_from_a_file_finder_is_opened_by_the_package(check, package, host, needing):
    source = """
import ctypes, importlib.machinery as machinery, os
finder = machinery.FileFinder(os.path.dirname(__file__), (machinery.ExtensionFileLoader, [".so"]))
for version in (2, 1):
    ctypes.CDLL(finder.find_spec(f"libcore{version}").origin)
"""
    files = {"pkg/libcore1.so": needing("libcore1.so", "libcodec.so")}
    files["pkg/libother.so"] = host.library("libother.so", "int other;")
    for text, severity in ((source, Severity.ERROR), ("", Severity.WARNING)):
        report = check(package({"pkg/__init__.py": text, **files}), select=("library-missing",))
        assert verdicts(report) == [("library-missing", severity)]

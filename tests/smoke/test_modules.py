"""Every public module is imported, and the interpreter ends by itself."""

import pytest

from builddoctor.model.findings import ExitStatus, Severity
from fixtures.smoke.native import SUFFIX
from fixtures.wheels import make_tree

DIES_LAST = """
#include <stdlib.h>
__attribute__((destructor)) static void late(void) { abort(); }
"""
OPENS = "import ctypes, os\nctypes.CDLL(os.path.join(os.path.dirname(__file__), 'liblate.so'))"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import pkg._lost", "pkg._lost"),
        ("import pkg.io.lost", "pkg.io.lost"),
        ("import os; os.abort()", "SIGABRT"),
    ],
)
def test_a_module_that_the_package_does_not_import_is_tried(smoke, package, source, words):
    files = {"pkg/__init__.py": "", "pkg/io/__init__.py": "", "pkg/io/csv.py": source}
    (finding,) = smoke(package(files)).findings
    assert (finding.severity, words in finding.message) == (Severity.ERROR, True)
    assert [place.path for place in finding.locations] == ["pkg/io/csv.py"]


def test_a_syntax_error_in_a_module_that_is_not_imported_is_a_warning(smoke, package):
    (finding,) = smoke(package({"pkg/__init__.py": "", "pkg/old.py": "print 1"})).findings
    assert (finding.severity, "SyntaxError" in finding.message) == (Severity.WARNING, True)


@pytest.mark.parametrize(("guard", "severity"), [("Exception", "warning"), ("KeyError", "error")])
def test_an_initialiser_that_raises_is_an_error_unless_that_is_expected(
    smoke, package, host, guard, severity
):
    module = host.module("ext", 'return PyErr_Format(PyExc_ValueError, "size changed")')
    source = f"try:\n    from . import ext\nexcept {guard}:\n    pass"
    (finding,) = smoke(package({"pkg/__init__.py": source, f"pkg/ext{SUFFIX}": module})).findings
    assert (finding.severity, "size changed" in finding.message) == (severity, True)


@pytest.mark.parametrize("source", ["", "from . import ext"])
def test_the_exception_behind_an_initialisers_import_error_is_named(smoke, package, host, source):
    body = """PyObject *error = PyObject_CallFunction(PyExc_ImportError, "s", "init failed");
        PyException_SetCause(error, PyObject_CallFunction(PyExc_RuntimeError, "s", "too new"));
        PyErr_SetObject(PyExc_ImportError, error);
        return NULL"""
    files = {"pkg/__init__.py": source, f"pkg/ext{SUFFIX}": host.module("ext", body)}
    (finding,) = smoke(package(files)).findings
    assert "init failed, after RuntimeError: too new" in finding.message


def test_an_optional_package_is_no_fault_even_when_strict(smoke, package):
    report = smoke(package({"pkg/__init__.py": "", "pkg/plot.py": "import absent"}), strict=True)
    assert (report.findings, report.exit_status) == ((), ExitStatus.PASSED)
    assert [(gap.kind, gap.subject) for gap in report.unchecked] == [("module", "pkg.plot")]


@pytest.mark.parametrize(
    "path", ["__main__.py", "tests/test_a.py", "conftest.py", "_private.py", "scripts/run.py"]
)
def test_what_is_not_for_importing_is_left_alone(smoke, package, tmp_path, path):
    source = f"open({str(tmp_path / 'ran')!r}, 'w')"
    packages = dict.fromkeys((f"pkg/{x}__init__.py" for x in ("", "tests/", "scripts/")), "")
    assert smoke(package({**packages, f"pkg/{path}": source})).findings == ()
    assert not (tmp_path / "ran").exists()


def test_a_failure_that_an_earlier_module_caused_is_not_reported(smoke, package):
    files = {
        "pkg/__init__.py": "",
        "pkg/a.py": "import sys; sys.modules['pkg._c'] = None",
        "pkg/b.py": "import pkg._c",
        "pkg/_c.py": "",
    }
    assert smoke(package(files)).findings == ()


@pytest.mark.parametrize(
    ("module", "severity"), [("__init__", Severity.ERROR), ("extra", Severity.WARNING)]
)
def test_a_crash_at_exit_is_found(smoke, package, host, module, severity):
    files = {"pkg/__init__.py": "", f"pkg/{module}.py": OPENS}
    faulty = package({**files, "pkg/liblate.so": host.library("liblate.so", DIES_LAST)})
    (finding,) = smoke(faulty).findings
    assert (finding.rule, finding.severity) == ("smoke-exit", severity)
    assert "SIGABRT" in finding.message
    assert smoke(package({**files, "pkg/liblate.so": host.library("liblate.so")})).findings == ()


@pytest.mark.parametrize(
    ("said", "declared", "differs"),
    [
        ("1.1", "1.2", True),
        ("1.2.0.dev0", "1.2.0", True),
        ("1.2.0+cpu", "1.2", False),
        ("1.2", "1.2.0.post1", False),
        ("4.1 (build 7)", "1.2", False),
    ],
)
def test_the_version_is_compared_with_the_metadata(smoke, package, said, declared, differs):
    report = smoke(package({"pkg/__init__.py": f"__version__ = {said!r}"}, version=declared))
    assert [finding.rule for finding in report.findings] == ["smoke-version"] * differs


@pytest.mark.parametrize("prepares", [True, False])
def test_an_extension_may_rely_on_what_its_importer_does_first(smoke, package, host, prepares):
    body = """if (!getenv("READY")) return PyErr_Format(PyExc_RuntimeError, "too early")"""
    first = "import os; os.environ['READY'] = '1'\n" * prepares
    files = {"pkg/__init__.py": "", "pkg/gui.py": f"{first}from . import _tk"}
    report = smoke(package({**files, f"pkg/_tk{SUFFIX}": host.module("_tk", body)}))
    assert ["too early" in finding.message for finding in report.findings] == [True] * (
        not prepares
    )


@pytest.mark.parametrize("alone", [False, True])
def test_two_builds_that_cannot_share_a_process_are_each_tried_alone(smoke, package, host, alone):
    claim = """if (getenv("TAKEN")) abort(); setenv("TAKEN", "1", 1)"""
    files = {f"one{SUFFIX}": host.module("one", claim)}
    files[f"two{SUFFIX}"] = host.module("two", "abort()" if alone else claim)
    errors = [x for x in smoke(package(files)).findings if x.severity is Severity.ERROR]
    assert [x.locations[0].path for x in errors] == [f"two{SUFFIX}"] * alone


def test_an_installed_package_is_run_where_it_lies(smoke, host, tmp_path):
    module = host.module("ext", links=[host.library("libcore.so")], rpath="$ORIGIN")
    tree = make_tree(tmp_path / "pkg", {"__init__.py": "from . import ext", f"ext{SUFFIX}": module})
    (finding,) = smoke(tree).findings
    assert finding.details["library"] == "libcore.so"
    make_tree(tree, {"libcore.so": host.library("libcore.so")})
    before = sorted(tree.rglob("*"))
    assert smoke(tree).exit_status is ExitStatus.PASSED
    assert sorted(tree.rglob("*")) == before


@pytest.mark.parametrize(("needed", "findings"), [("pkg._base", 0), ("pkg._absent", 1)])
def test_an_extension_may_need_another_to_be_imported_first(smoke, package, host, needed, findings):
    check = f"""if (!PyDict_GetItemString(PyImport_GetModuleDict(), "{needed}"))
        return PyErr_Format(PyExc_AttributeError, "too early")"""
    files = {f"pkg/_addon{SUFFIX}": host.module("_addon", check), "pkg/__init__.py": ""}
    files[f"pkg/_base{SUFFIX}"] = host.module("_base")
    assert len(smoke(package(files)).findings) == findings


def test_a_lost_submodule_is_not_taken_for_a_circular_import(smoke, package):
    (finding,) = smoke(package({"pkg/__init__.py": "from . import ops"})).findings
    assert finding.fix.startswith("Pack pkg.ops")
    circle = {"pkg/__init__.py": "from . import a\nx = 1", "pkg/a.py": "from pkg import x"}
    assert "absent_module" not in smoke(package(circle)).findings[0].details

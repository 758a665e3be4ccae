"""Lost modules and undeclared imports, each against a real import."""

import subprocess
import sys

import pytest

from fixtures.projects import extension_path
from fixtures.reading import only, paths, unpack, verdicts
from fixtures.toolchain import LINUX, WINDOWS

INIT = "pkg/__init__.py"
PACKAGES = {
    "absolute": {INIT: "import pkg.core"},
    "relative": {INIT: "from .core import Tensor"},
    "by name": {INIT: "__all__ = ['core']\nfrom . import core"},
    "a subpackage": {INIT: "", "pkg/api.py": "from . import (\n  a,\n  b,\n)", "pkg/a.py": ""},
    "through a private module": {INIT: "from . import _a", "pkg/_a.py": "from .b.c import d"},
    "raised again": {INIT: "try:\n  from . import _c\nexcept ImportError:\n  raise OSError()"},
    "on this system": {INIT: "import os\nif os.name == 'posix':\n  from . import _posix"},
    "a registration of another": {
        INIT: "from . import a, b",
        "pkg/a.py": "import sys\nsys.modules['pkg.old'] = sys",
        "pkg/b.py": "import pkg.other",
    },
    "through __init__": {INIT: "x = 1", "pkg/api.py": "from .__init__ import x"},
    "present": {INIT: "from .core import x", "pkg/core.py": "x = 1"},
    "a variable": {INIT: "core = 1", "pkg/api.py": "from pkg import core"},
    "its own variable": {INIT: "core = 1\nfrom . import core"},
    "starred": {INIT: "from .a import *", "pkg/a.py": "x = 1", "pkg/api.py": "from . import x"},
    "put there by a helper": {
        INIT: "from . import a\na.fill()",
        "pkg/a.py": "import sys\ndef fill(): sys._getframe(1).f_globals['x'] = 1",
        "pkg/api.py": "from . import x",
    },
    "not put there by a helper": {
        INIT: "from . import a\na.fill()",
        "pkg/a.py": "def fill(): pass",
        "pkg/api.py": "from . import x",
    },
    "made on demand": {
        INIT: "def __getattr__(name): return 1",
        "pkg/api.py": "from . import x",
    },
    "in a docstring": {INIT: "'''\nfrom pkg.contrib import x\n'''"},
    "for type checkers": {INIT: "import typing\nif typing.TYPE_CHECKING:\n  import pkg.types"},
    "on another system": {INIT: "import os\nif os.name == 'nt':\n  from . import _windows"},
    "optional": {INIT: "try:\n  from . import _fast\nexcept ImportError:\n  pass"},
    "in a function": {INIT: "def f():\n  import pkg.later"},
    "in tests": {INIT: "", "pkg/tests/test_a.py": "import pkg.helpers"},
    "a folder of data": {INIT: "import pkg.tables", "pkg/tables/a.txt": ""},
    "registered": {
        INIT: "from . import a, b",
        "pkg/a.py": "import sys\nsys.modules['pkg.old'] = sys",
        "pkg/b.py": "import pkg.old",
    },
    "on a longer path": {
        INIT: "__path__.append(__path__[0] + '/more')\nimport pkg.core",
        "pkg/more/core.py": "",
    },
}


@pytest.mark.skipif(sys.platform == "win32", reason="two of the packages ask for the system")
@pytest.mark.parametrize("files", PACKAGES.values(), ids=PACKAGES)
def test_an_error_is_an_import_that_fails(wheel, check, files):
    path = wheel(files, python="py3-none", platform="any")
    code = "import pkg.api" if "pkg/api.py" in files else "import pkg"
    site = unpack(path, path.parent / "site")
    fails = subprocess.run([sys.executable, "-c", code], cwd=site, capture_output=True).returncode
    assert verdicts(check(path)) == ({"module-missing": "error"} if fails else {})


def test_a_deep_module_that_nothing_imports_is_a_warning(wheel, check):
    files = {INIT: "", "pkg/old/__init__.py": "", "pkg/old/tool.py": "import pkg.gone"}
    assert verdicts(check(wheel(files))) == {"module-missing": "warning"}
    files[INIT] = "import pkg.old.tool"
    assert verdicts(check(wheel(files))) == {"module-missing": "error"}


def test_the_wrapper_of_an_extension_left_unbuilt_is_a_note(cc, wheel, check):
    files = {INIT: "", "pkg/cuda.py": "import pkg._cuda", "pkg/_cuda.pyx": ""}
    assert verdicts(check(wheel(files))) == {"module-missing": "error"}
    files[extension_path()] = cc.extension(LINUX)
    assert verdicts(check(wheel(files))) == {"module-missing": "note"}
    del files["pkg/_cuda.pyx"]
    assert verdicts(check(wheel(files))) == {"module-missing": "error"}


def test_an_extension_behind_try(cc, wheel, check):
    files = {INIT: "try:\n  from . import _fast\nexcept ImportError:\n  pass"}
    finding = only(check(wheel(files)), "module-missing")
    assert (finding.severity, finding.items, paths(finding)) == ("error", ("pkg._fast",), [INIT])
    files[extension_path()] = cc.extension(LINUX)
    assert verdicts(check(wheel(files))) == {}
    files["pkg/_fast.pyi"] = ""
    assert verdicts(check(wheel(files))) == {"module-missing": "warning"}
    files[extension_path(module="_fast")] = cc.extension(LINUX, "_fast")
    assert verdicts(check(wheel(files))) == {}


def test_what_an_extension_or_a_sibling_may_supply(cc, wheel, check):
    def verdict(text, requires=()):
        extension = cc.extension(LINUX, source=f'EXPORT const char name[] = "{text}";')
        files = {INIT: "from . import ext\nimport pkg.kernels", extension_path(): extension}
        return verdicts(check(wheel(files, requires=requires)))

    assert verdict("kernelsdocs/rustc/") == {}
    assert verdict("kernelsdocs") == {"module-missing": "error"}
    assert verdict("kernels") == verdict("", ["pkg-kernels"]) == {}
    assert verdict("", ["numpy"]) == verdict("__pyx_ kernels") == {"module-missing": "error"}


@pytest.mark.parametrize(
    ("text", "requires", "undeclared"),
    [
        ("import typing_extensions", ["typer"], "typing_extensions"),
        ("import typing_extensions", ["typing-extensions"], None),
        ("import yaml", ["PyYAML"], None),
        ("import yaml", ["PyYAML; extra == 'all'"], "yaml"),
        ("import yaml", ["PyYAML; os_name == 'nt'"], "yaml"),
        ("import cv2", ["numpy"], "cv2"),
        ("import cv2", ["opencv-python"], None),
        ("import tomllib, distutils, winreg", [], None),
        ("try:\n  import yaml\nexcept ImportError:\n  yaml = None", [], None),
        ("try:\n  import yaml\nexcept ImportError:\n  raise OSError()", [], "yaml"),
        ("from . import plots", [], "matplotlib"),
        ("'''\nfrom pkg import plots\n'''", [], None),
    ],
)
def test_undeclared_imports(wheel, check, text, requires, undeclared):
    files = {INIT: text, "pkg/plots.py": "import matplotlib.pyplot"}
    findings = check(wheel(files, requires=requires)).findings
    expected = [("import-undeclared", (undeclared,))] if undeclared else []
    assert [(finding.rule, finding.items) for finding in findings] == expected


def test_only_a_directory_of_its_own_excuses_an_import(wheel, check):
    importing, data = {INIT: "import tables"}, {"tables/a.csv": ""}
    assert verdicts(check(wheel(importing | data))) == {}
    report = check(wheel(importing), with_paths=(wheel(data, name="tables"),))
    assert verdicts(report) == {"import-undeclared": "warning"}


def test_a_vendored_copy_excuses_an_import_and_a_submodule_does_not(wheel, check):
    files = {INIT: "import six", "pkg/vendor/six.py": ""}
    assert verdicts(check(wheel(files))) == {}
    files["pkg/vendor/__init__.py"] = ""
    assert verdicts(check(wheel(files))) == {"import-undeclared": "warning"}


def test_an_adapter_beside_the_package_may_import_what_it_adapts(wheel, check):
    files = {"pkg_adapter/__init__.py": "import yaml"}
    assert verdicts(check(wheel(files | {INIT: "import os"}))) == {}
    assert verdicts(check(wheel(files))) == {"import-undeclared": "warning"}


def test_an_import_for_one_system(wheel, check):
    files = {INIT: "import sys\nif sys.platform == 'win32':\n    import pkg_resources"}
    assert verdicts(check(wheel(files))) == {}
    assert verdicts(check(wheel(files, platform=WINDOWS.tag))) == {"import-undeclared": "warning"}

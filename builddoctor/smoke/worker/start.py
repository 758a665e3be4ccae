"""The script that the interpreter under test is given: `start.py MODULE ARGUMENT...`."""

import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))
PACKAGE = "_builddoctor_worker"


def load_package(name: str, directory: str) -> None:
    """Import one package without making its neighbours importable."""
    import importlib.util

    spec = importlib.util.spec_from_file_location(name, os.path.join(directory, "__init__.py"))
    assert spec
    assert spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


if __name__ == "__main__":
    sys.path[:] = [path for path in sys.path if os.path.realpath(path) != os.path.realpath(HERE)]
    if sys.version_info[:2] < tuple(map(int, ("3", "9"))):
        sys.exit("it is older than Python 3.9")
    import importlib

    load_package(PACKAGE, HERE)
    importlib.import_module(PACKAGE + "." + sys.argv[1]).main(*sys.argv[2:])

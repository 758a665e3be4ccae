"""The script that the interpreter under test is given: `start.py MODULE ARGUMENT...`."""

import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))
PACKAGE = "_builddoctor_worker"
OLDEST_PYTHON = (3, 9)


def start(module: str, *arguments: str) -> None:
    import importlib.util

    # `site` reads the .pth files of a virtual environment twice.
    if PACKAGE not in sys.modules:
        # By path, so that builddoctor's own environment does not become importable.
        spec = importlib.util.spec_from_file_location(PACKAGE, os.path.join(HERE, "__init__.py"))
        assert spec
        sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
        importlib.import_module(PACKAGE + "." + module).main(*arguments)


if __name__ == "__main__":
    sys.path[:] = [path for path in sys.path if os.path.realpath(path) != os.path.realpath(HERE)]
    if sys.version_info[:2] < OLDEST_PYTHON:
        sys.exit("it is older than Python 3.9")
    start(*sys.argv[1:])

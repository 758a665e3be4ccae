import itertools
import sys

import pytest

from builddoctor.engine import run
from builddoctor.model.options import Options
from fixtures.smoke.projects import TorchProjects, host_wheel


@pytest.fixture(scope="session")
def smoke():
    """Run the `smoke` command's checks on this interpreter, with Options fields as keywords."""
    defaults = {"family": "smoke", "python": sys.executable}
    return lambda *paths, **options: run.run(paths, Options(**defaults | options))


@pytest.fixture
def package(tmp_path):
    """A wheel that fits this interpreter, in a new directory each time."""
    numbers = itertools.count()
    return lambda files, **more: host_wheel(tmp_path / f"fit{next(numbers)}", files, **more)


@pytest.fixture(scope="session")
def projects(tmp_path_factory, host, needs_torch):
    return TorchProjects(tmp_path_factory.mktemp("torch"))

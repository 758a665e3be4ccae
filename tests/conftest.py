import importlib.util
import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from builddoctor.engine import run
from builddoctor.model.options import Options
from fixtures import gallery
from fixtures.smoke.native import HostCompiler
from fixtures.toolchain import Toolchain
from fixtures.wheels import make_wheel

ROOT = Path(__file__).parent.parent
os.environ["BUILDDOCTOR_DEBUG"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_cache(request, tmp_path_factory, monkeypatch):
    """Only the tests that download interpreters keep anything in the user's cache."""
    if not any(map(request.node.get_closest_marker, ("emulate", "wine"))):
        monkeypatch.setenv("BUILDDOCTOR_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(scope="session")
def cc(tmp_path_factory):
    return Toolchain(tmp_path_factory.mktemp("built"))


@pytest.fixture
def wheel(tmp_path):
    """make_wheel, into a new directory each time."""
    numbers = itertools.count()
    return lambda files, **more: make_wheel(tmp_path / f"dist{next(numbers)}", files, **more)


@pytest.fixture(scope="session")
def check():
    """Run the static rules over paths, with Options fields as keywords."""
    return lambda *paths, **options: run.run(paths, Options(**{"smoke": False, **options}))


@pytest.fixture
def cli(tmp_path):
    """Run the real command in a process of its own."""

    def run(*arguments, cwd=tmp_path, env=None, **more):
        environment = os.environ | {"PYTHONPATH": str(ROOT)} | (env or {})
        command = [sys.executable, "-m", "builddoctor", *map(str, arguments)]
        return subprocess.run(
            command, cwd=cwd, env=environment, capture_output=True, encoding="utf-8", **more
        )

    return run


@pytest.fixture(scope="session")
def host(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("the fixtures are linked with GNU options")
    return HostCompiler(tmp_path_factory.mktemp("host"))


@pytest.fixture(scope="session")
def needs_torch():
    if importlib.util.find_spec("torch") is None:
        pytest.skip("torch is not installed")


@pytest.fixture(scope="session")
def inspected(cc, tmp_path_factory):
    return gallery.inspected(cc, tmp_path_factory.mktemp("gallery") / "inspected")


@pytest.fixture(scope="session")
def executed(host, needs_torch, tmp_path_factory):
    return gallery.executed(host, tmp_path_factory.mktemp("gallery") / "executed")

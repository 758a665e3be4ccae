"""`nox` lints and tests. The other sessions download real wheels, or take long."""

import nox

nox.options.sessions = ["lint", "tests"]
nox.options.default_venv_backend = "venv"
nox.options.reuse_venv = "yes"
TORCH = ["torch==2.13.0", "numpy", "expecttest"]


@nox.session
def lint(session):
    """ruff, strict mypy for each host system, and the layers."""
    session.install("-e", ".[lint,emulate]")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    for platform in ("linux", "darwin", "win32"):
        session.run("mypy", "--platform", platform)
    session.run("lint-imports")


@nox.session
def tests(session):
    """Everything that needs no download but the tools. Arguments after -- go to pytest."""
    session.install("-e", ".[test]", *TORCH)
    session.run("pytest", "-n", "auto", "--dist", "loadgroup", *session.posargs)


@nox.session(reuse_venv=False)
def lowest(session):
    """The tests, on the lowest version of each dependency that pyproject.toml allows."""
    declared = nox.project.load_toml("pyproject.toml")["project"]["dependencies"]
    session.install("-e", ".[test]", *TORCH, *(item.replace(">=", "==") for item in declared))
    session.run("pytest", "-n", "auto", "--dist", "loadgroup", *session.posargs)


@nox.session
def gpu(session):
    """CUDA fixtures: compiled where nvcc is, and run where a GPU is. Downloads torch for CUDA."""
    session.install("-e", ".[test]", "torch", "numpy")
    session.run("pytest", "tests/gpu", "-m", "gpu", *session.posargs)


@nox.session
def standin(session):
    """The CUDA path on a stand-in runtime, which needs no GPU. Downloads torch for CUDA."""
    session.install("-e", ".[test]", "torch==2.14.1", "numpy")
    session.run("pytest", "tests/gpu", "-m", "standin", *session.posargs)


@nox.session
def wine(session):
    """The Windows loader's model against a real CPython. Needs Wine, and downloads the Python."""
    session.install("-e", ".[test]")
    session.run("pytest", "tests/loaders", "-m", "wine", *session.posargs)


@nox.session
def emulate(session):
    """`--emulate` for real. Needs qemu-user and Wine, and downloads interpreters and sysroots."""
    session.install("-e", ".[test]")
    session.run("pytest", "tests/smoke", "-m", "emulate", *session.posargs)


@nox.session
def corpus(session):
    """Compare the findings on pinned real wheels with those expected. -- --update records them."""
    session.install("-e", ".")
    session.run("python", "-m", "benchmarks.corpus", *session.posargs)


@nox.session
def benchmark(session):
    """Time builddoctor beside its peers, and measure how it scales."""
    session.install(".[compile]")
    session.run("python", "-m", "benchmarks.speed", *session.posargs)
    session.run("python", "-m", "benchmarks.scaling")


@nox.session
def tuning(session):
    """Measure what each speed tuning is worth."""
    session.install(".")
    session.run("python", "-m", "benchmarks.tuning")


@nox.session
def fuzz(session):
    """Fuzz each parser with atheris. Arguments: seconds for each, then any of their names."""
    session.install("-e", ".[compile]", "atheris")
    session.run("python", "-m", "fuzz.run", *session.posargs)

"""Where a wheel is run, and what an old processor shows. Nothing here is downloaded."""

import json
import platform
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest

from builddoctor.artifacts.wheel import open_wheel
from builddoctor.model.errors import UsageError
from builddoctor.model.findings import ExitStatus, Severity
from builddoctor.platforms.cpus import cpu_named
from builddoctor.smoke import machines
from builddoctor.system.cache import cached
from fixtures.smoke.native import SUFFIX
from fixtures.toolchain import LINUX_ARM, WINDOWS

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="emulates from x86-64 Linux"
)
needs_qemu = pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-user")
AVX = '__asm__("vzeroupper")'
OLD = {"cpu": "x86-64-v2", "asked": {"cpu"}}


@needs_qemu
def test_an_instruction_that_the_oldest_processor_lacks_is_named(smoke, package, host):
    files = {"pkg/__init__.py": "from . import ext", f"pkg/ext{SUFFIX}": host.module("ext", AVX)}
    (finding,) = smoke(package(files), **OLD).findings
    assert (finding.severity, finding.locations[0].path) == (Severity.ERROR, f"pkg/ext{SUFFIX}")
    assert "`vzeroupper` for x86-64-v2" in finding.message
    assert smoke(package(files), **OLD | {"cpu": "x86-64-v3"}).findings == ()


@needs_qemu
def test_code_that_asks_the_processor_first_passes(smoke, package, host):
    module = host.module("ext", f'if (__builtin_cpu_supports("avx")) {AVX}')
    source = "from . import ext\nif 'avx' in open('/proc/cpuinfo').read(): from . import _avx"
    files = {f"pkg/ext{SUFFIX}": module, f"pkg/_avx{SUFFIX}": host.module("_avx", AVX)}
    report = smoke(package({"pkg/__init__.py": source, **files}), **OLD)
    assert (report.findings, report.exit_status) == ((), ExitStatus.PASSED)
    assert [result.emulator for result in report.smoke] == ["", "qemu"]


@needs_qemu
@pytest.mark.parametrize(("variable", "errors"), [("ATEN_CPU_CAPABILITY", 0), ("PKG_MODE", 1)])
def test_kernels_chosen_for_this_processor_are_not_forced_on_the_old_one(
    smoke, package, host, monkeypatch, variable, errors
):
    monkeypatch.setenv(variable, "avx2")
    source = f"import os\nfrom . import ext\nif {variable!r} in os.environ: from . import _avx"
    files = {f"pkg/ext{SUFFIX}": host.module("ext"), f"pkg/_avx{SUFFIX}": host.module("_avx", AVX)}
    report = smoke(package({"pkg/__init__.py": source, **files}), **OLD)
    assert [finding.severity for finding in report.findings] == [Severity.ERROR] * errors


@needs_qemu
def test_a_requirements_instruction_is_not_the_wheels_fault(smoke, package, host):
    dependency = package({f"dep{SUFFIX}": host.module("dep", AVX)}, name="dep")
    files = {"pkg/__init__.py": "import dep", f"pkg/ext{SUFFIX}": host.module("ext")}
    report = smoke(package(files, requires=["dep"]), with_paths=(dependency,), **OLD)
    assert report.findings == ()
    assert "a file that is not the wheel's" in report.unchecked[0].reason


@pytest.mark.parametrize(
    ("tag", "cure"), [("manylinux_2_28_aarch64", "qemu-user"), ("win_amd64", "wine")]
)
def test_a_missing_emulator_is_exit_3_with_its_install_command(cli, wheel, cc, tmp_path, tag, cure):
    module = cc.extension(WINDOWS if cure == "wine" else LINUX_ARM)
    built = wheel({module.name: module}, platform=tag)
    done = cli("check", "--emulate", "--python", sys.executable, built, env={"PATH": str(tmp_path)})
    assert done.returncode == ExitStatus.INCOMPLETE
    assert f"apt install {cure}" in " ".join(done.stdout.split())


@pytest.mark.parametrize("tag", ["macosx_11_0_arm64", "musllinux_1_2_x86_64"])
def test_what_cannot_be_emulated_is_listed_as_not_run(smoke, wheel, tag):
    (gap,) = smoke(wheel({"pkg/__init__.py": ""}, platform=tag), emulate=True).unchecked
    assert (gap.kind, f"{tag} cannot be emulated" in gap.reason) == ("smoke-unfit", True)


@pytest.mark.parametrize(
    ("python", "tag", "expected"),
    [
        ("cp312-cp312", "manylinux_2_17_x86_64", ["3.12", "3.12 x86-64-v2 2.17"]),
        ("cp313-cp313t", "manylinux_2_28_aarch64", ["3.13t armv8.0 2.28"]),
        ("cp38-abi3", "win_amd64", ["3.9", "3.None"]),
        ("cp38-abi3", "manylinux_2_28_x86_64", ["3.11", "3.9", "3.9 x86-64-v2 2.28", "3.None"]),
        ("cp312-abi3", "manylinux_2_28_x86_64", ["3.12", "3.12 x86-64-v2 2.28", "3.None"]),
    ],
)
def test_the_machines_are_the_weakest_that_the_tags_promise(wheel, host, python, tag, expected):
    path = wheel({"libcore.so": host.library("libcore.so")}, python=python, platform=tag)
    artifact = open_wheel(path, path.name)
    artifact.native = True
    found = [
        f"{x.python}" + (f" {x.cpu.name} {x.glibc[0]}.{x.glibc[1]}" if x.cpu else "")
        for x in machines.for_promises(artifact, artifact.tags, (), machines.Python(11))
    ]
    assert found == expected


def test_a_level_is_spelt_as_compilers_spell_it():
    assert cpu_named("X86_64_V3").name == "x86-64-v3"
    assert cpu_named("armv8-a").name == "armv8.0"
    with pytest.raises(UsageError, match="x86-64-v2"):
        cpu_named("nehalem")


@pytest.mark.parametrize(("needed", "later"), [(">=3.11", 11), (">=3.8", None), ("<3", None)])
def test_an_abi3_wheel_moves_to_a_python_that_its_requirements_have(
    wheel, monkeypatch, needed, later
):
    dependency = wheel({}, name="dep", python="py3-none", platform="any", requires_python=needed)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(dependency.parent))
    path = wheel({}, python="cp39-abi3", requires=["dep"])
    machine = machines.Machine(python=machines.Python(9))
    found = machines.later_python(open_wheel(path, path.name), machine)
    assert found == (later and machines.Python(later))


def test_the_lowest_requirements_are_installed(smoke, package, monkeypatch, tmp_path):
    for version, source in (("1.0", ""), ("2.0", "new = 1")):
        shutil.copy(package({"dep.py": source}, name="dep", version=version), tmp_path)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    files, lowest = {"pkg/__init__.py": "from dep import new"}, {"with_deps": "lowest"}
    assert smoke(package(files, requires=["dep"]), fresh=True).findings == ()
    (finding,) = smoke(package(files, requires=["dep"]), fresh=True, **lowest).findings
    assert "dep 1.0" in finding.message
    assert smoke(package(files, requires=["dep>=2"]), fresh=True, **lowest).findings == ()


def test_an_emulated_run_proves_no_target_device(cli, package, tmp_path):
    report = tmp_path / "report.json"
    cli("check", package({"pkg/__init__.py": ""}, platform="any", python="py3-none"), "-o", report)
    assert cli("merge", report, "--device", "cpu").returncode == ExitStatus.PASSED
    stored = json.loads(report.read_text())
    stored["smoke"][0] |= {"emulator": "qemu", "machine": "armv8.0 under qemu"}
    report.write_text(json.dumps(stored))
    done = cli("merge", report, "--device", "cpu")
    assert (done.returncode, "emulat" in done.stdout) == (ExitStatus.INCOMPLETE, True)


def fill(directory):
    for number in range(200):
        (directory / str(number)).touch()


def count_cached(_):
    return len(list(cached("shared", fill).iterdir()))


def test_no_run_sees_a_half_made_cache_entry(tmp_path, monkeypatch):
    monkeypatch.setenv("BUILDDOCTOR_CACHE_DIR", str(tmp_path))
    with ProcessPoolExecutor(4) as pool:
        assert set(pool.map(count_cached, range(8))) == {200}
    assert [path.name for path in tmp_path.iterdir()] == ["shared"]

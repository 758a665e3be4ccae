"""Extensions against the index of torch's releases. The symbols are real ones."""

import pytest

from builddoctor.platforms.torch_index import index_path, torch_index
from fixtures.gpu import embedding, fatbin
from fixtures.projects import extension_path, torch_files
from fixtures.reading import only, verdicts
from fixtures.toolchain import LINUX, MACOS, MUSL, WINDOWS

ALWAYS = "_ZN3c106detail14torchCheckFailEPKcS2_jS2_"
UNTIL_2_8 = "_ZNK3c106SymInt6sym_neERKS0_"
NEW_STRINGS = (
    "_ZN3c106detail14torchCheckFailEPKcS2_jRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
)
STABLE_SINCE_2_10 = "torch_library_impl"
INIT = "pkg/__init__.py"
LOOSE = "torch-pin-too-loose"


def exporting(cc, target, stem, symbols):
    source = "".join(f"EXPORT int {name}(void) {{ return 1; }}" for name in symbols)
    return cc.library(target, stem, source or "int x;")


@pytest.fixture
def calling(cc, wheel):
    def build(symbols, requires, target=LINUX, stem="torch_cpu", links=(), source="", **options):
        links = [exporting(cc, target, stem, symbols), *links]
        ext = cc.extension(target, calls=symbols, links=links, source=source)
        files = {extension_path(target): ext}
        return wheel(files, platform=target.tag, requires=requires.split(" & "), **options)

    return build


def test_the_range_is_named_with_the_requirement_that_mends_it(calling, check):
    symbols = [UNTIL_2_8, NEW_STRINGS]
    finding = only(check(calling(symbols, "torch>=2.6,<2.10")), LOOSE)
    assert finding.severity == "error"
    assert "with torch 2.7 to 2.8 only" in finding.message
    assert finding.details["fails_with"] == ["2.6.0", "2.9.0", "2.9.1"]
    report = check(calling(symbols, "torch==2.8.*"))
    assert (verdicts(report), report.artifacts[0].torch_range) == ({}, "2.7 to 2.8")
    assert not any("symbol" in gap.what for gap in report.unchecked)


@pytest.mark.parametrize("target", [LINUX, MACOS, WINDOWS])
def test_the_stable_abi_needs_only_its_true_lower_bound(calling, check, target):
    finding = only(check(calling([STABLE_SINCE_2_10], "torch>=2.9", target)), LOOSE)
    assert (finding.severity, finding.fix) == ("error", "Require `torch>=2.10`")
    assert verdicts(check(calling([STABLE_SINCE_2_10], "torch>=2.10", target))) == {}


def test_a_pin_to_a_release_that_lacks_a_symbol(calling, check):
    finding = only(check(calling([UNTIL_2_8], "torch==2.9.*")), "symbol-missing")
    assert (finding.severity, "c10::SymInt::sym_ne" in finding.message) == ("error", True)


def test_an_undeclared_torch_is_given_its_range_if_it_has_one(calling, check):
    report = check(calling([STABLE_SINCE_2_10], "other"))
    assert verdicts(report) == {"dependency-undeclared": "warning", LOOSE: "warning"}
    assert only(report, LOOSE).fix == "Require `torch>=2.10`"
    (finding,) = check(calling(["aoti_torch_novel"], "other")).findings
    assert "loads with no torch from 2.1" in finding.message


def test_an_optional_torch_is_a_warning(calling, check):
    assert verdicts(check(calling([UNTIL_2_8], "torch; extra == 'x'"))) == {LOOSE: "warning"}


@pytest.mark.parametrize(
    ("requirement", "loose"),
    [
        ("torch", True),
        ("torch>=2.3.0", True),
        ("torch~=2.3", True),
        ("torch>=2.3,<2.5", True),
        ("torch==2.3.*", False),
        ("torch~=2.3.0", False),
        ("torch>=2.3.1,<2.4", False),
        ("torch==2.3.1+cpu", False),
    ],
)
def test_the_unstable_abi_needs_a_pin_though_its_symbols_last(calling, check, requirement, loose):
    assert verdicts(check(calling([ALWAYS], requirement))) == ({LOOSE: "warning"} if loose else {})


def test_a_build_for_each_release_needs_no_pin(cc, wheel, check):
    def report(requires):
        path = "os.path.dirname(__file__) + f'/torch-{torch.__version__[:4]}/libops.so'"
        files = {INIT: f"import os, torch\ntorch.ops.load_library({path})"}
        for minor, symbol in ((8, UNTIL_2_8), (10, STABLE_SINCE_2_10)):
            links = [exporting(cc, LINUX, "torch_cpu", [symbol])]
            source = f"int {symbol}(void); EXPORT int op(void) {{ return {symbol}(); }}"
            library = cc.library(LINUX, "ops", source, links=links)
            files[f"pkg/torch-2.{minor}/libops.so"] = library
        return check(wheel(files, requires=[requires]))

    assert verdicts(report("torch>=2.8,<2.11,!=2.9.*")) == {}
    assert verdicts(report("torch>=2.8,<2.11")) == {LOOSE: "error"}


def test_a_module_for_each_release_is_chosen_by_name(cc, wheel, check):
    name = "f'.ext{torch.__version__[2:4]}'"
    files = {INIT: f"import importlib, torch\nimportlib.import_module({name}, __package__)"}
    for module, symbol in (("ext8", UNTIL_2_8), ("ext10", STABLE_SINCE_2_10)):
        links = [exporting(cc, LINUX, "torch_cpu", [symbol]), cc.library(LINUX, "absent")]
        files[f"pkg/{module}.so"] = cc.extension(LINUX, module, calls=[symbol], links=links)
    finding = only(check(wheel(files, requires=["torch>=2.8,<2.11"])), LOOSE)
    assert finding.details["fails_with"] == ["2.9.0", "2.9.1"]


@pytest.mark.parametrize(
    ("lost", "is_found"),
    [("_Z6launchPfi", True), ("_ZN4mine6helperEv", True), ("_ZN5other1fEv", False), ("f", False)],
)
def test_a_function_of_its_own_is_not_expected_from_torch(cc, wheel, check, lost, is_found):
    links, source = [exporting(cc, LINUX, "torch_cpu", [ALWAYS])], "EXPORT int _ZN4mine1xE;"
    extension = cc.extension(LINUX, calls=[ALWAYS, lost], links=links, source=source)
    report = check(wheel({extension_path(): extension}, requires=["torch==2.9.*"]))
    assert verdicts(report) == ({"symbol-missing": "error"} if is_found else {})


def test_a_given_torch_wins(cc, wheel, calling, check):
    own = torch_files(exporting(cc, LINUX, "torch_cpu", [UNTIL_2_8]))
    torch = wheel(own, name="torch", version="2.9.1")
    assert verdicts(check(calling([UNTIL_2_8], "torch==2.9.*"), with_paths=(torch,))) == {}


@pytest.mark.parametrize(
    ("requires", "options"),
    [
        ("torch==2.99.*", {}),
        ("torch==2.9.*", {"stem": "torch_hip"}),
        ("torch==2.9.*", {"stem": "torch_cuda", "target": WINDOWS}),
        ("torch==2.9.*", {"target": MUSL}),
        ("torch==2.9.*", {"version": "1.0+vendor"}),
    ],
)
def test_a_build_outside_the_index_is_not_checked(calling, check, requires, options):
    report = check(calling(["_ZN3c105novelEv"], requires, **options))
    assert verdicts(report) == {}
    assert any(gap.what.startswith("1 symbol from") for gap in report.unchecked)
    assert verdicts(check(calling(["_ZN3c105novelEv"], "torch==2.9.*"))) == {
        "symbol-missing": "error"
    }


@pytest.mark.parametrize(
    ("requires", "expected"),
    [
        ("torch>=2.10", {"gpu-runtime-mismatch": "warning"}),
        ("torch==2.10.*", {}),
        ("torch>=2.10 & nvidia-cuda-runtime-cu12", {}),
    ],
)
def test_an_admitted_torch_brings_another_cuda(cc, calling, check, requires, expected):
    runtime = cc.build(LINUX, "libcudart.so.12", "int x;")
    assert verdicts(check(calling([STABLE_SINCE_2_10], requires, links=[runtime]))) == expected


def test_an_admitted_torch_has_no_code_for_a_target_gpu(calling, check):
    def report(requires):
        built = calling([ALWAYS], requires, source=embedding(fatbin("sm_70")))
        return check(built, gpu_archs=("sm_70",))

    assert verdicts(report("torch==2.13.*")) == {"gpu-arch-missing": "warning"}
    assert verdicts(report("torch==2.8.*")) == {}


def test_the_index_is_small_and_has_every_minor_release():
    systems = ("linux", "macos", "windows")
    assert sum(index_path(system).stat().st_size for system in systems) < 3_000_000
    for system in systems:
        minors = {int(build.version.split(".")[1]) for build in torch_index(system).builds}
        assert minors == set(range(1, max(minors) + 1))
        assert torch_index(system).home_of("") == torch_index(system).home_of("~") == {}

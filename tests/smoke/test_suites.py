"""Real GoogleTest, Catch2 and doctest programs, in trees, archives and wheels."""

import os
import shutil
import subprocess

import pytest

from builddoctor.model.findings import ExitStatus, Severity
from fixtures.wheels import make_tree

# Each does what the file `fate` beside it says.
FATE = """
#include <cstdlib>
#include <fstream>
#include <unistd.h>
static bool holds() {
  char fate = std::ifstream("fate").get();
  std::ofstream("litter");
  if (fate == 'c') std::abort();
  if (fate == 'h') pause();
  return fate == 'p';
}
"""
SUITES = {
    "gtest": (
        "gtest/gtest.h",
        "TEST(Sum, Empty) {}\nTEST(Sum, Carries) { EXPECT_TRUE(holds()); }",
        ["-lgtest_main", "-lgtest", "-pthread"],
        "Sum.Carries",
    ),
    "catch2": (
        "catch2/catch.hpp",
        'TEST_CASE("empty") {}\nTEST_CASE("sum carries") { CHECK(holds()); }',
        ["-DCATCH_CONFIG_MAIN"],
        "sum carries",
    ),
    "doctest": (
        "doctest/doctest.h",
        'TEST_CASE("empty") {}\nTEST_CASE("sum carries") { CHECK(holds()); }',
        ["-DDOCTEST_CONFIG_IMPLEMENT_WITH_MAIN"],
        "sum carries",
    ),
}
pytestmark = pytest.mark.xdist_group("suites")


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    root = tmp_path_factory.mktemp("suites")

    def build(name):
        header, cases, flags, _ = SUITES[name]
        if not os.path.exists(f"/usr/include/{header}"):
            pytest.skip(f"needs <{header}>")
        if not (root / name).exists():
            (root / "unit.cpp").write_text(f"#include <{header}>\n{FATE}{cases}")
            subprocess.run(["g++", "unit.cpp", "-o", name, *flags], cwd=root, check=True)
        return root / name

    return build


@pytest.mark.parametrize("name", SUITES)
@pytest.mark.parametrize("fate", ["fails", "crashes"])
def test_the_failing_case_is_named(smoke, suite, tmp_path, name, fate):
    tree = make_tree(tmp_path / "build", {"bin/test_sum": suite(name), "bin/fate": fate})
    (finding,) = smoke(tree).findings
    assert (finding.rule, finding.severity) == ("smoke-test-binary", Severity.ERROR)
    assert SUITES[name][3] in finding.message
    assert "mpty" not in finding.message
    make_tree(tree, {"bin/fate": "passes"})
    assert smoke(tree).exit_status is ExitStatus.PASSED
    assert not list(tree.rglob("litter"))


def test_a_hang_ends_at_the_time_limit(smoke, suite, tmp_path):
    tree = make_tree(tmp_path / "build", {"test_sum": suite("gtest"), "fate": "hangs"})
    (finding,) = smoke(tree, case_timeout=1).findings
    assert "Sum.Carries" in finding.message


def test_one_program_and_an_archive_are_run_too(smoke, suite, tmp_path):
    tree = make_tree(tmp_path / "lib", {"bin/test_sum": suite("gtest"), "bin/fate": "fails"})
    archives = [shutil.make_archive(tmp_path / "libsum", x, tree) for x in ("zip", "gztar")]
    for given in (tree / "bin/test_sum", *archives):
        assert ["Sum.Carries" in x.message for x in smoke(given).findings] == [True]


def test_a_suite_in_a_wheel_is_only_listed_without_deep(smoke, suite, package):
    wheel = package({"pkg/__init__.py": "", "pkg/test_sum": suite("gtest"), "pkg/fate": "fails"})
    assert smoke(wheel).findings == ()
    assert ["Sum.Carries" in x.message for x in smoke(wheel, deep=True).findings] == [True]


def test_a_tool_that_links_a_framework_is_run_only_if_ctest_names_it(smoke, suite, tmp_path):
    tree = make_tree(tmp_path / "build", {"deploy": suite("gtest"), "fate": "fails"})
    assert smoke(tree).findings == ()
    make_tree(tree, {"CTestTestfile.cmake": f'add_test(sums "{tree}/deploy")'})
    assert len(smoke(tree).findings) == 1

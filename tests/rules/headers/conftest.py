import itertools

import pytest

from fixtures.headers.compilers import Judge
from fixtures.wheels import make_tree


@pytest.fixture(scope="session")
def judge(cc):
    return Judge(cc)


@pytest.fixture
def headers(check, tmp_path):
    """The header rules' report on a directory of these files."""
    numbers = itertools.count()

    def run(files, **options):
        tree = make_tree(tmp_path / f"tree{next(numbers)}", files)
        return check(tree, family="headers", **options)

    return run


@pytest.fixture(scope="session")
def by_case(check, tmp_path_factory):
    """Check many small cases in one run, a directory each. Gives each case's findings."""

    def run(cases, **options):
        root = tmp_path_factory.mktemp("cases")
        trees = {
            name: make_tree(root / str(number), files)
            for number, (name, files) in enumerate(cases.items())
        }
        report = check(*trees.values(), family="headers", **options)
        assert not report.unchecked
        return {
            name: [finding for finding in report.findings if finding.artifact == str(tree)]
            for name, tree in trees.items()
        }

    return run

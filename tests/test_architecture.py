"""What import-linter cannot hold. Its contracts are in pyproject.toml."""

import ast
from collections import Counter
from pathlib import Path

import builddoctor
from builddoctor.artifacts.defects import FileType, Flaw
from builddoctor.rules.wheel.container import WORDING

ROOT = Path(builddoctor.__file__).parent
TREES = {p.relative_to(ROOT).as_posix(): ast.parse(p.read_bytes()) for p in ROOT.rglob("*.py")}


def test_no_class_name_means_two_things():
    nodes = (node for tree in TREES.values() for node in ast.walk(tree))
    counts = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []


def test_torch_is_a_row_of_a_table_outside_its_own_rules_and_the_smoke_tests():
    def names_torch(node):
        return getattr(node, "id", getattr(node, "attr", "")) == "TORCH" or (
            isinstance(node, ast.Constant) and node.value == "torch"
        )

    naming = {path for path, tree in TREES.items() if any(map(names_torch, ast.walk(tree)))}
    assert {path for path in naming if "smoke/" not in path} == {
        "analysis/symbols/torch_range.py",
        "cli/devices.py",
        "platforms/providers.py",
        "rules/symbols/torch_dependency.py",
    }


def test_every_defect_has_its_wording():
    assert {flaw for wording in WORDING.values() for flaw in wording} == {*Flaw, *FileType}

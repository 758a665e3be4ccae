"""What is decided from a device's description, and from other systems' loader messages."""

import ast
import sys
from pathlib import Path

import pytest

import builddoctor.smoke.worker
from builddoctor.artifacts.wheel import open_wheel
from builddoctor.smoke.devices import Device, Inventory
from builddoctor.smoke.diagnosis import read_cause
from builddoctor.smoke.wheel_index import WheelIndex
from builddoctor.smoke.worker.gpu_code import runs_on

MIB = 1 << 20


@pytest.mark.parametrize(
    ("built", "arch", "expected"),
    [
        ("sm_80 sm_90", "sm_86", True),
        ("sm_86", "sm_80", False),
        ("sm_80 sm_90", "sm_120", False),
        ("sm_80 compute_90", "sm_120", True),
        ("sm_90a compute_90a", "sm_100", False),
        ("sm_100f", "sm_103", True),
        ("gfx90a:xnack- gfx942", "gfx90a", True),
        ("gfx90a gfx942", "gfx1100", False),
        ("gfx11-generic", "gfx1100", None),
        ("", "sm_80", None),
    ],
)
def test_whether_torch_was_built_for_a_gpu(built, arch, expected):
    assert runs_on(built.split(), arch) is expected


def test_a_case_is_sized_to_the_least_of_the_memory_figures():
    shared = Device("cuda:0", "cuda:0", memory=80_000 * MIB, free=32 * MIB, limit=640 * MIB)
    assert shared.case_bytes(64 * MIB) == 2 * MIB
    assert Device("toy:0", "toy:0").case_bytes(64 * MIB) == 64 * MIB


def test_devices_are_chosen_by_kind_or_by_index():
    found = (Device("cpu", "cpu"), Device("rocm:0", "cuda:0"), Device("rocm:1", "cuda:1"))
    inventory = Inventory("2.13", found, {}, "privateuseone", None)
    assert inventory.named("ROCm") == list(found[1:])
    assert inventory.named("rocm:1") == [found[2]]
    assert inventory.named("cpu:0") == [found[0]]
    assert inventory.named("cuda") == inventory.named("rocm:2") == []


@pytest.mark.parametrize(
    ("text", "library", "symbol"),
    [
        (
            "Error loading shared library libx.so.1: No such file (needed by a.so)",
            "libx.so.1",
            None,
        ),
        ("Error relocating /a.so: helper: symbol not found", None, "helper"),
        ("dlopen(a.so, 0x0002): Library not loaded: @rpath/libx.dylib\n  Ref", "libx.dylib", None),
        ("dlopen(a.so, 0x0002): Symbol not found: __ZN1a1bEv\n  Referenced", None, "_ZN1a1bEv"),
        ("dlopen(a.so, 0x0002): symbol not found in flat namespace '_helper'", None, "helper"),
    ],
)
def test_musl_and_dyld_messages_are_understood(package, text, library, symbol):
    contents = WheelIndex(open_wheel(package({}), "wheel"), ())
    cause = read_cause(text, None, contents, ())
    assert (cause.library, cause.symbol) == (library, symbol)


def test_the_worker_needs_only_python_3_9_and_torch():
    for path in Path(builddoctor.smoke.worker.__file__).parent.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"), feature_version=(3, 9))))
        names = [
            alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names
        ]
        names += [
            node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level
        ]
        assert {name.partition(".")[0] for name in names} <= {*sys.stdlib_module_names, "torch"}

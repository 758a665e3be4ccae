"""What is decided from a device's description, and from other systems' loader messages."""

import ast
import sys
from pathlib import Path

import pytest

import builddoctor.smoke.worker
from builddoctor.smoke import devices
from builddoctor.smoke.load_failures import read_cause
from builddoctor.smoke.worker.messages import Device, Inventory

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
        ("gfx11-generic", "gfx1100", True),
        ("sm_100f", "sm_101", False),
        ("", "sm_80", None),
    ],
)
def test_whether_torch_was_built_for_a_gpu(built, arch, expected):
    found = Device("cuda:0", "cuda:0", architecture=arch), Device("xpu:0", "xpu:0")
    gpu, other = devices.with_fitness(Inventory("2", found, {}, "", None, built.split())).devices
    assert (gpu.built_for, other.built_for) == (expected, None)


def test_a_case_is_sized_to_the_least_of_the_memory_figures():
    shared = Device("cuda:0", "cuda:0", memory=80_000 * MIB, free=32 * MIB, limit=640 * MIB)
    assert devices.case_bytes(shared, 64 * MIB) == 2 * MIB
    assert devices.case_bytes(Device("toy:0", "toy:0"), 64 * MIB) == 64 * MIB


def test_devices_are_chosen_by_kind_or_by_index():
    found = (Device("cpu", "cpu"), Device("rocm:0", "cuda:0"), Device("rocm:1", "cuda:1"))
    inventory = Inventory("2.13", found, {}, "privateuseone", None)
    assert devices.named(inventory, "ROCm") == list(found[1:])
    assert devices.named(inventory, "rocm:1") == [found[2]]
    assert devices.named(inventory, "cpu:0") == [found[0]]
    assert devices.named(inventory, "cuda") == devices.named(inventory, "rocm:2") == []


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
def test_musl_and_dyld_messages_are_understood(text, library, symbol):
    cause = read_cause(text, "", None)
    assert (cause.library, cause.name) == (library, library or symbol)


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

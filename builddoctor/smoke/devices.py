"""The devices that an interpreter's torch can see, and those that a run is to use."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from builddoctor.model import limits
from builddoctor.model.english import listing, nearest
from builddoctor.model.errors import CannotCheckError, UsageError
from builddoctor.smoke.environment import installation, interpreter, variables
from builddoctor.smoke.supervisor import Supervisor

NAME = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)(?::(\d{1,3}))?")
DISPATCH_KEYS = {
    "cpu": "CPU",
    "meta": "Meta",
    "cuda": "CUDA",
    "rocm": "CUDA",
    "xpu": "XPU",
    "mps": "MPS",
    "hpu": "HPU",
    "xla": "XLA",
    "mtia": "MTIA",
}


@dataclass(frozen=True)
class Device:
    """`name` is what reports call it, and `target` what torch does: rocm:0 is cuda:0."""

    name: str
    target: str
    hardware: str = ""
    architecture: str = ""
    # In bytes. `limit` is the most that one process may have.
    memory: int | None = None
    free: int | None = None
    limit: int | None = None
    integrated: bool | None = None
    built_for: bool | None = None

    @property
    def kind(self) -> str:
        return kind_of(self.name)

    def case_bytes(self, most: int) -> int:
        """How much memory one case may use."""
        known = [size for size in (self.memory, self.free, self.limit) if size is not None]
        return min([most, *(int(size * limits.MEMORY_SHARE) for size in known)])


@dataclass(frozen=True)
class Inventory:
    version: str
    devices: tuple[Device, ...]
    # For each kind that torch is built for but cannot use: why not.
    absent: dict[str, str]
    # PrivateUse1's name, and the member of the wheel under test that provides it.
    backend: str
    backend_member: str | None

    @classmethod
    def of(cls, facts: dict[str, Any]) -> Inventory:
        found = tuple(Device(**item) for item in facts.pop("devices"))
        return cls(devices=found, **facts)

    def named(self, name: str) -> list[Device]:
        """Every device of a kind, or the one with an index. `cpu:0` is `cpu`."""
        kind, _, index = name.lower().partition(":")
        return [
            device
            for device in self.devices
            if device.kind == kind
            if not index or int(index) == int(device.name.partition(":")[2] or 0)
        ]

    def why_absent(self, name: str) -> str:
        present = listing((device.name for device in self.devices), 12)
        hint = "" if kind_of(name) in DISPATCH_KEYS else nearest(kind_of(name), DISPATCH_KEYS)
        reason = self.absent.get(kind_of(name), "there is no such device here")
        return f"{reason}; torch {self.version} sees {present}{hint}"


def kind_of(name: str) -> str:
    return name.partition(":")[0].lower()


def dispatch_key(name: str) -> str:
    return DISPATCH_KEYS.get(kind_of(name), "PrivateUse1")


def require_valid(names: Iterable[str]) -> None:
    for name in names:
        if not NAME.fullmatch(name):
            raise UsageError(f"'{name}' is not a device name such as cpu, cuda or cuda:0")


def inventory(python: str | None) -> tuple[str, Inventory]:
    """The interpreter's path, and what its torch sees."""
    executable = interpreter.locate(python)
    with installation.scratch_directory() as scratch:
        settings = variables.for_tools(scratch)
        interpreter.probe(executable, scratch, settings)
        place = installation.Environment(scratch, executable, settings)
        with Supervisor(place, limits.START_SECONDS) as supervisor:
            errors = supervisor.value("loading.import_module", name="torch")["errors"]
            if errors:
                raise CannotCheckError(
                    f"{executable} cannot import torch ({errors[0]}); name another with --python"
                )
            return executable, Inventory.of(supervisor.value("hardware.inventory"))

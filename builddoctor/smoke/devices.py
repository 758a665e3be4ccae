"""The devices that an interpreter's torch can see, and those that a run is to use."""

from dataclasses import replace

from builddoctor.model import limits
from builddoctor.model.english import listing, nearest
from builddoctor.model.errors import CannotCheckError
from builddoctor.platforms.devices import DEVICES, kind_of
from builddoctor.platforms.gpus import Gpu, code_named
from builddoctor.smoke.environment import installation, interpreter, variables
from builddoctor.smoke.supervisor import Supervisor
from builddoctor.smoke.worker.messages import Device, Import, Inventory, ListDevices


def inventory_of(python: str | None) -> tuple[str, Inventory]:
    """An interpreter's path, and what its torch sees."""
    executable = interpreter.locate(python)
    with installation.scratch_directory() as scratch:
        settings = variables.for_tools(scratch)
        interpreter.probe(executable, scratch, settings)
        place = installation.Environment(scratch, executable, settings)
        with Supervisor(place, limits.START_SECONDS) as supervisor:
            if errors := supervisor.ask(Import("torch")).value.errors:
                raise CannotCheckError(
                    f"{executable} cannot import torch ({errors[0]}); name another with --python"
                )
            return executable, with_fitness(supervisor.ask(ListDevices()).value)


def with_fitness(inventory: Inventory) -> Inventory:
    """With `built_for` set for each CUDA or ROCm device, if torch lists its code."""
    code = list(map(code_named, inventory.gpu_code))
    devices = (
        replace(item, built_for=any(map(Gpu(item.architecture).runs, code)))
        if code and kind_of(item.target) == "cuda"
        else item
        for item in inventory.devices
    )
    return replace(inventory, devices=tuple(devices))


def named(inventory: Inventory, name: str) -> list[Device]:
    """Every device of a kind, or the one with an index. `cpu:0` is `cpu`."""
    kind, _, index = name.lower().partition(":")
    alike = (device for device in inventory.devices if kind_of(device.name) == kind)
    return [x for x in alike if not index or int(index) == int(x.name.partition(":")[2] or 0)]


def why_absent(inventory: Inventory, name: str) -> str:
    present = listing((device.name for device in inventory.devices), 12)
    hint = "" if kind_of(name) in DEVICES else nearest(kind_of(name), DEVICES)
    reason = inventory.absent.get(kind_of(name), "there is no such device here")
    return f"{reason}; torch {inventory.version} sees {present}{hint}"


def case_bytes(device: Device, most: int, share: float = limits.MEMORY_SHARE) -> int:
    """How much memory one case may use."""
    known = [size for size in (device.memory, device.free, device.limit) if size is not None]
    return min([most, *(int(size * share) for size in known)])

"""A device's state around a call: its pending errors, and its random numbers."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import torch

from ..protocol import Channel
from . import errors


def _module(device: str) -> Any:
    kind = device.partition(":")[0]
    return None if kind in ("cpu", "meta") else getattr(torch, kind, None)


@functools.cache
def _gpu_count() -> int:
    return int(torch.cuda.device_count()) if torch.cuda.is_available() else 0


@functools.cache
def _probe(gpu: int) -> Any:
    """Kept, since a new one might take the memory that a case means to get again."""
    return torch.empty(1, device=f"cuda:{gpu}")


def settle(device: str) -> None:
    """Wait for a call's work, so that an error surfaces in the case that caused it."""
    if Channel.must_restart:
        return
    # A kernel for every backend may reach a GPU from a cpu or meta call too.
    for gpu in filter(lambda index: torch._C._cuda_hasPrimaryContext(index), range(_gpu_count())):
        # A launch that failed is reported by the next launch, never by waiting.
        _probe(gpu).fill_(1)
        torch.cuda.synchronize(gpu)
    module = _module(device)
    if module is torch.xpu:
        module.synchronize(device)
    elif module is not torch.cuda and hasattr(module, "synchronize"):
        with contextlib.suppress(NotImplementedError):
            module.synchronize()


def settling_code() -> list[str]:
    """What a reproducer runs last, to the same end."""
    return ["torch.ones(1, device='cuda').cpu()  # raises a pending error"] if _gpu_count() else []


def pending_failure(device: str) -> Exception | None:
    """The failure that the device has yet to report, if any."""
    try:
        settle(device)
    except Exception as error:
        return error if errors.is_device_failure(error) else None
    return None


def failure_behind(error: Exception, device: str) -> Exception | None:
    """The device's own failure, if an exception is one or leaves one, whatever its words."""
    return error if errors.is_device_failure(error) else pending_failure(device)


def seed(device: str) -> None:
    # torch.manual_seed would queue a call for each backend that has not started.
    torch.default_generator.manual_seed(0)
    module = _module(device)
    if seed_all := getattr(module, "manual_seed_all", getattr(module, "manual_seed", None)):
        seed_all(0)


def random_state(device: str) -> list[bytes]:
    states = [torch.get_rng_state()]
    if state_of := getattr(_module(device), "get_rng_state", None):
        with contextlib.suppress(NotImplementedError):
            states.append(state_of(device))
    return [bytes(state.tolist()) for state in states]

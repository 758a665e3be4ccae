"""Import the wheel's packages and load its libraries."""

from __future__ import annotations

import ctypes
import importlib
import json
import os
import sys
import traceback
from typing import Any

from .import_tracker import TRACKER
from .protocol import summary

# Handles are kept, since a library that is unloaded takes its ops with it.
HELD: list[object] = []


def watch(manifest: str, tracks_ops: bool) -> None:
    with open(manifest, encoding="utf-8") as file:
        TRACKER.watch(json.load(file), tracks_ops=tracks_ops)


def import_module(name: str) -> dict[str, Any]:
    try:
        module = importlib.import_module(name)
    except BaseException as error:  # a module may call sys.exit
        return _state(error)
    origin = getattr(getattr(module, "__spec__", None), "origin", None)
    # A package may put another module in its own place, but has run by then.
    ours = name in TRACKER.modules or not os.path.isfile(origin or "") or TRACKER.member_at(origin)
    return {**_state(None), "shadowed_by": None if ours else origin}


def load_library(path: str) -> dict[str, Any]:
    try:
        HELD.append(ctypes.CDLL(path))
    except OSError as error:
        return _state(error)
    return _state(None)


def _state(error: BaseException | None) -> dict[str, Any]:
    causes: list[BaseException] = []
    while error is not None and error not in causes:
        causes.append(error)
        error = error.__cause__ or error.__context__
    absent = [cause.name for cause in causes if isinstance(cause, ModuleNotFoundError)]
    modules = [
        frame.f_code.co_filename
        for frame, _ in traceback.walk_tb(causes[0].__traceback__ if causes else None)
        if frame.f_code.co_name == "<module>"
    ]
    return {
        "raised_in": modules[-1] if modules and not TRACKER.member_at(modules[-1]) else None,
        "errors": [summary(cause) for cause in causes],
        "absent_module": absent[0] if absent else None,
        "loads": TRACKER.loads,
        "has_torch": "torch" in sys.modules,
        "registrations": TRACKER.registrations(),
    }


def is_imported(name: str) -> bool:
    return name in sys.modules


def torch_version() -> str:
    return str(getattr(importlib.import_module("torch"), "__version__", "0"))

"""Import the wheel's packages and load its libraries."""

from __future__ import annotations

import ctypes
import importlib
import os
import sys
import traceback
from dis import opmap
from importlib.machinery import ExtensionFileLoader
from types import ModuleType
from typing import Any

from .import_tracker import TRACKER
from .messages import Import, ListFunctions, Load, LoadReport, Watch
from .protocol import handles, summary

# Handles are kept, since a library that is unloaded takes its ops with it.
HELD: list[object] = []


@handles(Watch)
def watch(request: Watch) -> None:
    TRACKER.watch(request)


@handles(Import)
def import_module(request: Import) -> LoadReport:
    try:
        module = importlib.import_module(request.name)
    except BaseException as error:  # a module may call sys.exit
        return _failed(error)
    origin = getattr(getattr(module, "__spec__", None), "origin", None)
    # A package may put another module in its own place, but has run by then.
    is_others = os.path.isfile(origin or "") and not TRACKER.member_at(origin)
    shadow = origin if is_others and request.name not in TRACKER.modules else None
    unfound = (name for name in TRACKER.unfound if name not in sys.modules)
    # Not by getattr: a module may warn of the name, or import more for it.
    version = getattr(module, "__dict__", {}).get("__version__")
    return _report(
        shadowed_by=shadow,
        unfound=tuple(dict.fromkeys(unfound)),
        version=str(version) if isinstance(version, str) else None,
    )


@handles(Load)
def load_library(request: Load) -> LoadReport:
    try:
        HELD.append(ctypes.CDLL(request.path))
    except OSError as error:
        return _failed(error)
    return _report()


@handles(ListFunctions)
def list_functions(_: ListFunctions) -> tuple[str, ...]:
    return tuple(
        f"{name}.{key}"
        for name, module in sys.modules.copy().items()
        if type(module) is ModuleType
        if isinstance(loader := vars(module).get("__loader__"), ExtensionFileLoader)
        if TRACKER.member_at(loader.path)
        for key, value in vars(module).items()
        if callable(value) and not key.startswith("__")
    )


def _report(**more: Any) -> LoadReport:
    version = getattr(sys.modules["torch"], "__version__", "0") if "torch" in sys.modules else None
    more["needs_gil"] = TRACKER.needs_gil
    return LoadReport(TRACKER.loads, version and str(version), TRACKER.registrations(), **more)


def _failed(error: BaseException) -> LoadReport:
    causes = [error]
    while (earlier := causes[-1].__cause__ or causes[-1].__context__) and earlier not in causes:
        causes.append(earlier)
    absent = [cause.name for cause in causes if isinstance(cause, ModuleNotFoundError)]
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    # Python blames a circular import when a package asks for a submodule that it lacks.
    if type(error) is ImportError and frames and frames[-1].f_globals.get("__name__") == error.name:
        absent += [x for x in TRACKER.unfound[-1:] if x.rpartition(".")[0] == error.name]
    modules = [frame.f_code.co_filename for frame in frames if frame.f_code.co_name == "<module>"]
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    # The frames that Cython makes up have no code.
    rest = last.tb_frame.f_code.co_code[last.tb_lasti :] if last else b""
    is_raised = rest.startswith(bytes([opmap["RAISE_VARARGS"]]))
    return _report(
        errors=tuple(map(summary, causes)),
        absent_module=absent[0] if absent else None,
        raised_in=modules[-1] if modules and not TRACKER.member_at(modules[-1]) else None,
        deliberate=bool(is_raised and not isinstance(error, ModuleNotFoundError)),
    )

"""Watch imports and library loads: which of them failed, and which file registered each op.

Comparing the dispatcher before and after would credit the wheel with the ops of its dependencies,
and with those that torch registers lazily.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import sys
import threading
from collections.abc import Callable, Iterator
from importlib.machinery import ExtensionFileLoader, SourceFileLoader
from typing import Any

from .messages import Loading, Watch
from .protocol import send


class ImportTracker:
    """Hooks into the import system and ctypes, and keeps what they show."""

    def __init__(self) -> None:
        # The wheel's installed files, by real path, with their names in the archive.
        self.members: dict[str, str] = {}
        self.tracks_ops = True
        # Op -> the member that registered it.
        self.ops: dict[str, str] = {}
        # Native member -> why it last failed to load, or None once it has loaded.
        self.loads: dict[str, str | None] = {}
        self.modules: list[str] = []
        # Submodules that an import has sought in vain.
        self.unfound: list[str] = []
        self.backend_member: str | None = None
        self.needs_gil: str | None = None
        # Called when an import or a load has ended, with none of the wheel's files still running.
        self.after_import: Callable[[], None] = lambda: None
        self._running: list[str | None] = [None]
        self._loading: str | None = None
        self._known: set[str] = set()
        self._backend_seen = False

    def member_at(self, path: object) -> str | None:
        if not isinstance(path, (str, bytes, os.PathLike)):
            return None
        return self.members.get(_plain(os.fsdecode(path)))

    def watch(self, request: Watch) -> None:
        with open(request.manifest, encoding="utf-8") as file:
            self.members = {_plain(path): name for path, name in json.load(file).items()}
        self.tracks_ops = request.tracks_ops
        sys.meta_path.append(self)
        self._wrap_sources()
        self._wrap_load(ExtensionFileLoader, "create_module", lambda loader, *_: loader.path)
        self._wrap_load(ExtensionFileLoader, "exec_module", lambda loader, *_: loader.path)
        self._wrap_load(ctypes.CDLL, "__init__", lambda _, name=None, *rest, **more: name)

    def find_spec(self, name: str, path: object = None, *_: object) -> None:
        """As the last finder, it is asked only for what no other has."""
        is_only_asking = sys._getframe(2).f_code.co_name == "find_spec"
        if path and self._running[-1] and not is_only_asking:
            self.unfound.append(name)

    def _wrap_sources(self) -> None:
        original = SourceFileLoader.exec_module

        def exec_module(loader: SourceFileLoader, module: Any) -> None:
            member = self.member_at(loader.path)
            with self._credit(member):
                original(loader, module)
                if member:
                    self.modules.append(loader.name)

        setattr(SourceFileLoader, exec_module.__name__, exec_module)

    def _wrap_load(self, owner: type, method: str, path_of: Callable[..., object]) -> None:
        original = getattr(owner, method)

        def load(*arguments: Any, **keywords: Any) -> Any:
            member = self.member_at(path_of(*arguments, **keywords))
            with self._credit(member), self._attempt(member):
                return original(*arguments, **keywords)

        setattr(owner, method, load)

    @contextlib.contextmanager
    def _attempt(self, member: str | None) -> Iterator[None]:
        if member is None:
            yield
            return
        send(Loading(member))
        outer, self._loading, had_gil = self._loading, member, _has_gil()
        try:
            yield
        except (OSError, ImportError) as error:
            self.loads[member] = str(error)
            raise
        except Exception as error:
            self.loads[member] = f"{type(error).__name__}: {error}"
            raise
        else:
            self.loads[member] = None
            self.needs_gil = self.needs_gil or (member if _has_gil() and not had_gil else None)
        finally:
            self._loading = outer
            send(Loading(outer))

    @contextlib.contextmanager
    def _credit(self, member: str | None) -> Iterator[None]:
        if member == self._running[-1] or threading.current_thread() is not threading.main_thread():
            yield
            return
        self.settle()
        self._running.append(member)
        try:
            yield
        finally:
            self.settle()
            self._running.pop()
            if len(self._running) == 1:
                self.after_import()

    def settle(self) -> None:
        """Credit what is new in the dispatcher to the file that has been running."""
        core = sys.modules.get("torch._C")
        if not self.tracks_ops or not hasattr(core, "_dispatch_get_all_op_names"):
            return
        assert core
        member = self._running[-1]
        names = core._dispatch_get_all_op_names()
        if len(names) != len(self._known):
            if member:
                self.ops.update(dict.fromkeys(set(names) - self._known, member))
            self._known = set(names)
        if not self._backend_seen and (
            core._get_privateuse1_backend_name() != "privateuseone"
            or core._dispatch_has_kernel_for_dispatch_key("aten::empty_strided", "PrivateUse1")
        ):
            self._backend_seen, self.backend_member = True, member

    def registrations(self) -> int:
        """A number that grows whenever one of the wheel's ops is defined or gains a kernel."""
        return sum(len(sys.modules["torch._C"]._dispatch_dump(name)) for name in self.ops)


def _plain(path: str) -> str:
    return os.path.normcase(os.path.abspath(path))


def _has_gil() -> bool:
    return bool(getattr(sys, "_is_gil_enabled", lambda: True)())


TRACKER = ImportTracker()

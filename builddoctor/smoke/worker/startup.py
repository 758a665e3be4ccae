"""The start-up hook: what each Python process of the project's tests and examples runs first.

It makes the wheel's packages come from the wheel, and logs the calls to its ops.
"""

from __future__ import annotations

import atexit
import sys
from importlib.machinery import ModuleSpec, PathFinder

from .call_log import CallLog
from .import_tracker import TRACKER
from .messages import Hook, ImportNote, decode


class InstalledFirst:
    """A finder for the wheel's packages, which a checkout on `sys.path` would otherwise hide."""

    def __init__(self, packages: dict[str, str]) -> None:
        self.packages = packages

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        home = self.packages.get(name)
        return PathFinder.find_spec(name, [home]) if home else None


class Observer:
    """Logs what the process imports of the wheel, and intercepts the ops that this defines."""

    def __init__(self, hook: Hook) -> None:
        self.hook, self.log = hook, CallLog(hook.directory)
        self.logged = 0

    def after_import(self) -> None:
        self.log.write(ImportNote(tuple(TRACKER.modules[self.logged :])))
        self.logged = len(TRACKER.modules)
        # If torch is the wheel, its import has just ended.
        has_ops = TRACKER.ops if TRACKER.tracks_ops else "torch" in TRACKER.modules
        if self.hook.records_ops and has_ops:
            from .pytorch import interception

            interception.extend(self.log, self.hook.largest)

    def look_for_impostors(self) -> None:
        """A test runner can import a package by its path, past every finder."""
        for name in self.hook.packages:
            path = getattr(sys.modules.get(name), "__file__", None)
            if isinstance(path, str) and not path.startswith(self.hook.packages[name]):
                self.log.write(ImportNote((name,), path))


def main(settings: str) -> None:
    with open(settings, encoding="utf-8") as file:
        hook = decode(file.read())
    assert isinstance(hook, Hook)
    observer = Observer(hook)
    TRACKER.watch(hook.watch)
    TRACKER.after_import = observer.after_import
    sys.meta_path.insert(0, InstalledFirst(hook.packages))
    atexit.register(observer.look_for_impostors)

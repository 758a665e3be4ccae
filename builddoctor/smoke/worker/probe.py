"""Print what an interpreter is, and what it can install."""

from __future__ import annotations

import importlib
import importlib.machinery
import json
import sys
import sysconfig

from .start import load_package


def main(packaging_directory: str) -> None:
    # A start-up hook may have imported the environment's own copy, of any age.
    for name in [name for name in sys.modules if name.partition(".")[0] == "packaging"]:
        del sys.modules[name]
    load_package("packaging", packaging_directory)
    facts = {
        "executable": sys.executable,
        "prefix": sys.prefix,
        "search_path": sys.path,
        "scheme": sysconfig.get_paths(),
        "tags": [str(tag) for tag in importlib.import_module("packaging.tags").sys_tags()],
        "markers": importlib.import_module("packaging.markers").default_environment(),
        "extension_suffixes": importlib.machinery.EXTENSION_SUFFIXES,
    }
    print("\n" + json.dumps(facts))

"""Print what an interpreter is, and where its packages are."""

from __future__ import annotations

import importlib.machinery
import json
import platform
import sys
import sysconfig


def main() -> None:
    facts = {
        "executable": sys.executable,
        "prefix": sys.prefix,
        "search_path": sys.path,
        "scheme": sysconfig.get_paths(),
        "extension_suffixes": importlib.machinery.EXTENSION_SUFFIXES,
        "platform": sysconfig.get_platform(),
        "is_64_bit": sys.maxsize > 2**32,
        "markers": {
            "implementation_name": sys.implementation.name,
            "implementation_version": ".".join(map(str, sys.implementation.version[:3])),
            "platform_machine": platform.machine(),
            "platform_python_implementation": platform.python_implementation(),
            "python_full_version": platform.python_version().rstrip("+"),
            "python_version": ".".join(platform.python_version_tuple()[:2]),
        },
    }
    print("\n" + json.dumps(facts))

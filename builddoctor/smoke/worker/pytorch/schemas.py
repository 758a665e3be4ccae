"""What an op's schema, and the names in it, say of its arguments."""

from __future__ import annotations

import re
from typing import Any

PATH = re.compile(r"path|file|dir(?:ectory)?$|folder|ur[il]$", re.IGNORECASE)
ADDRESS = re.compile(
    r"(?:^|_)(?:ptrs?|pointers?|addr|address|handles?|fd|fa|comm|stream|pid|context|ctx)$"
)
OUT = re.compile(r"(?:out|output|result)(?:_?\d+|s)?$")


def is_written(argument: Any) -> bool:
    return bool(argument.alias_info and argument.alias_info.is_write)


def is_out(argument: Any) -> bool:
    return is_written(argument) and bool(argument.kwarg_only or OUT.match(argument.name))


def takes_path(schema: Any) -> bool:
    return any("str" in str(item.type) and PATH.search(item.name) for item in schema.arguments)


def returns_views(schema: Any) -> bool:
    return any(item.alias_info and not is_written(item) for item in schema.returns)

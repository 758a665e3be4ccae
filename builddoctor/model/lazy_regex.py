"""Regular expressions that are compiled when first used.

Compiling them all at import would take a fifth of the time of checking a small wheel.
"""

import re
from typing import Any, AnyStr, cast


class _Lazy:
    def __init__(self, pattern: Any, flags: int) -> None:
        self._arguments = pattern, flags

    def __getattr__(self, name: str) -> Any:
        value = getattr(re.compile(*self._arguments), name)
        setattr(self, name, value)  # so that later uses cost nothing
        return value


def lazy(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """A pattern that is compiled on first use. The functions of `re` do not accept it."""
    return cast("re.Pattern[AnyStr]", _Lazy(pattern, flags))

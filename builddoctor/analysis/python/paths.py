"""Paths with wildcards: how they are put together, and what they match in an installed tree."""

import re
from fnmatch import fnmatchcase

from builddoctor.analysis.python.values import (
    ANY,
    EITHER,
    OUTSIDE,
    UNKNOWN,
    Items,
    Values,
    is_exact,
)
from builddoctor.loaders.site import PREFIX, Site
from builddoctor.model.lazy_regex import lazy

ABSOLUTE = lazy(rf"/|[A-Za-z]:|{OUTSIDE}")
NO_NAME = lazy(rf"(?i)^lib|\.(?:so|dylib|dll|pyd)\b|[^a-z]|{ANY}")


def joined(*parts: str) -> str:
    path = ""
    for part in (part.replace("\\", "/") for part in parts):
        path = part if not path or ABSOLUTE.match(part) else f"{path.removesuffix('/')}/{part}"
    return path


def normalised(path: str) -> str:
    kept: list[str] = []
    for index, part in enumerate(path.replace("\\", "/").split("/")):
        if part == ".." and kept and ANY in kept[-1]:
            kept[-1] = ANY
        elif part == ".." and kept and kept[-1] not in ("", "..", OUTSIDE):
            kept.pop()
        elif part not in ("", ".") or not index:
            kept.append(part)
    return "/".join(kept)


def directory(path: str) -> str:
    head, slash, _ = path.replace("\\", "/").rpartition("/")
    return head if slash or is_exact(path) else OUTSIDE if OUTSIDE in path else ANY


def name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


def as_installed(path: str, *, on_windows: bool) -> str:
    """A path as the site spells it. A relative one starts from a directory that is not known."""
    path = normalised(path)
    if "/" in path and not ABSOLUTE.match(path):
        path = f"{ANY}/{path.lstrip(f'./{ANY}')}" if not path.startswith(ANY) else path
    if not on_windows:
        return path
    # site-packages lies one level higher there.
    return re.sub(rf"^{PREFIX}/lib/(?!python3(?:/|$))", f"{PREFIX}/", path).lower()


def names_something(path: str) -> bool:
    """Whether a path's last part is more than a wildcard between `lib` and a suffix."""
    return is_exact(name(path)) or len(NO_NAME.sub("", name(path))) > 1


class Tree:
    """The file system as Python sees it. Only the wheels that are here are known."""

    def __init__(self, site: Site) -> None:
        self._site = site

    def _is_known(self, path: str) -> bool:
        top = self._site.top_level(path) if is_exact(path) else None
        return bool(top) and self._site.directory(f"{self._site.packages}/{top}") is not None

    def exists(self, path: str) -> Values:
        path = normalised(path)
        if not self._is_known(path):
            return EITHER
        is_there = self._site.find(path, fold_case=True) or self._site.directory(path) is not None
        # Another distribution may add to a directory, so absence is never certain.
        return (True,) if is_there else EITHER

    def glob(self, path: str) -> Items:
        """The paths that match a pattern; the pattern itself, where they cannot be listed."""
        path = normalised(path)
        fixed = directory(re.split(r"[*?\[]", path)[0])
        if not self._is_known(fixed):
            return Items([(re.sub(r"\*\*/|\*+|\?|\[.*?\]", ANY, path),)], is_exact=False)
        deep, wanted = "**" in path, path.replace("**/", "*").lower()
        found = (x for x in self._site.below(fixed) if deep or x.count("/") == path.count("/"))
        return Items([(x,) for x in found if fnmatchcase(x.lower(), wanted)], is_exact=False)

    def names_in(self, path: str) -> Items:
        listed = self.glob(f"{path}/*").items
        return Items([(name(item[0]),) for item in listed] or [UNKNOWN], is_exact=False)

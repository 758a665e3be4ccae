"""Small pieces of English that messages share."""

from collections.abc import Iterable


def count(number: int, singular: str, plural: str | None = None) -> str:
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"


def listing(items: Iterable[str], most: int = 4) -> str:
    """Join as `a, b and c`, or as `a, b and 7 more` past `most`."""
    words = list(items)
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1:,} more"]
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} and {words[-1]}"


def files(paths: Iterable[str], singular: str = "", plural: str = "") -> str:
    """A sentence's subject and verb: `x.so needs` for one file, else `3 files need`."""
    distinct = set(paths)
    if len(distinct) == 1:
        return f"{distinct.pop().rpartition('/')[2]} {singular}".rstrip()
    return f"{len(distinct):,} files {plural}".rstrip()


def leaf(label: str) -> str:
    """A path's last part, as typed on any system."""
    return label.replace("\\", "/").rstrip("/").rpartition("/")[2] or label


def nearest(word: str, known: Iterable[str]) -> str:
    """A suggestion to append to a message about a misspelt name, if one is close."""
    import difflib

    typed, names = word.lower().replace("_", "-"), list(known)
    reordered = [name for name in names if sorted(name.split("-")) == sorted(typed.split("-"))]
    close = reordered or difflib.get_close_matches(typed, names, 1, 0.5)
    return f"; did you mean '{close[0]}'?" if close else ""

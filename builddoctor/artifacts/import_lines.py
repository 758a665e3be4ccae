"""Find a module's imports by their text alone, as parsing every module would take too long.

A docstring can look like one, so whoever would report an import parses its module first.
"""

from builddoctor.model.lazy_regex import lazy

STATEMENT = rb"(?:from [.\w]+ +import *(?:\([^)]*\)|(?:[^\n#;\\]|\\\r?\n)*)|import [\w., ]+)"
TOP_LEVEL = lazy(
    rb"\n(?:(" + STATEMENT + rb")"
    rb"|((?:try|if|elif|else|with)\b[^\n]*+(?:\n(?:(?:[ \t#)]|except\b)[^\n]*+|\r?(?=\n)))*+))"
)
INDENTED = lazy(rb"\n[ \t]+(" + STATEMENT + rb")")
NOT_NAMES = lazy(r"#.*|[()\\]|\bas\s+\w+")
NEVER_RUN = lazy(rb"if (?:\w+\.)?_?TYPE_CHECKING:|if __name__ ==")
# Before an import that is in a block, and so may not be run; and one that may also fail unnoticed.
IN_BLOCK, IN_TRY = "?", "!"


def import_lines(text: bytes) -> tuple[str, ...]:
    """Each as its module, then the names that it takes from there: `.core Tensor empty`."""
    found: list[str] = []
    for statement, block in TOP_LEVEL.findall(b"\n" + text.removeprefix(b"\xef\xbb\xbf")):
        if statement:
            found += _spelt(statement)
        elif b"import " in block and not NEVER_RUN.match(block):
            is_tried = block.startswith(b"try") and b"raise" not in block.partition(b"\nexcept")[2]
            mark = IN_TRY if is_tried and b"\nexcept" in block else IN_BLOCK
            found += (mark + x for inner in INDENTED.findall(block) for x in _spelt(inner))
    return tuple(found)


def _spelt(statement: bytes) -> list[str]:
    text = NOT_NAMES.sub(" ", statement.decode(errors="replace"))
    keyword, *words = text.replace(",", " ").replace("*", " *").split()
    return words if keyword == "import" else [" ".join(words[:1] + words[2:])]

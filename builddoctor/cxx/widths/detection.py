"""Code that takes `long` for a 64-bit integer, and the targets on which that is wrong."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from builddoctor.cxx.facts import Assumption, WidthFault
from builddoctor.cxx.syntax.source import Source
from builddoctor.cxx.widths import collisions, conversions, formats, shifts, uses
from builddoctor.cxx.widths.data_model import Suspect, TargetModel, View
from builddoctor.cxx.widths.operands import INTEGERS, Operands
from builddoctor.model.lazy_regex import lazy

Finder = Callable[[Operands], Iterator[Suspect]]

# Those for whole files start with a literal, which is found at the speed of a substring search.
LONG = lazy(r"long\b")
LONG_FORMAT = lazy(r"%[-+ #0-9.*]{0,12}+l[diuxXo]")
SHIFT = lazy(r"<<(?:(?<=[lLuU)\d]<<)|(?<=[lLuU)\d]\s<<))")
ASSERTION = lazy(r"_(?:assert|ASSERT)(?:_MSG)?\s*+\([^;\"]{0,400}?long\b")
ALIAS_OF_LONG = lazy(r"(?:using\s++\w++\s*+=|typedef)\s*+(?:unsigned\s++)?long\b")
SHIFTED_LONG = lazy(r"(?:[0-9a-fA-F][uU]?[lL][uU]?|long[\s\w>]*+[()][\s\d)]++)\s*+\Z")
ACCESSOR = lazy(r"(?:ptr|item|data|ccessor\d*+)\s*+<[\w\s]{0,30}long")
POINTER = lazy(r"long(?<!long long)(?:\s++(?:int|unsigned|const))*+\s*+\*")
SIGNATURE = collisions.LONG_IN_SIGNATURE
CHOOSER = lazy(r"std::(?:min|max|clamp)[^;]{0,300}+")
LONG_OPERAND = lazy(r"\d[uU]?[lL][uU]?\b")
FUNCTION_STEMS = ("__builtin_", "PyLong_", "tol(", "toul(", "labs(", "fseek(", "ftell(", "lround")
# Code that is wrong on every target has been misread, since its authors compile it somewhere.
MISMATCHES = (Assumption.CHOICE, Assumption.CONTAINER)
BEFORE_LONG, AFTER_LONG = 60, 40


def finders_for(text: str, imported: str = "") -> list[Finder]:
    """The searches that could find something in a file read alone: none, for most files.

    `imported` spells the types that it may get from other files.
    """
    near = _near_long(text) if "long" in text else ""
    finders = list(_finders_of_long(text, near, imported)) if near or "long" in imported else []
    if "<<" in text and any(_shifts_a_long(text, match.start()) for match in SHIFT.finditer(text)):
        finders.append(shifts.shifts)
    if "%" in text and LONG_FORMAT.search(text):
        finders.append(formats.formats)
    return finders


def _finders_of_long(text: str, near: str, imported: str) -> Iterator[Finder]:
    has_alias = "long" in imported or ALIAS_OF_LONG.search(near) is not None
    has_int64, has_tensors = "int64_t" in text or "int64_t" in imported, "data_ptr" in text
    if ASSERTION.search(text) or (has_alias and "_assert" in text):
        yield uses.assertions
    if ACCESSOR.search(near) or (has_alias and (has_tensors or "ccessor" in text)):
        yield uses.accessors
    if (has_int64 or has_tensors) and POINTER.search(near):
        yield uses.pointers
    if has_int64 and SIGNATURE.search(near):
        yield collisions.collisions


def finders_of_conversions(text: str, has_long_alias: bool, has_wide: bool) -> Iterator[Finder]:
    """The searches that mostly need the types of other files."""
    near = _near_long(text) if "long" in text else ""
    variables = conversions.LONG_VARIABLE.findall(near)
    calls = "".join(CHOOSER.findall(text))
    has_long = has_long_alias or any(name in calls for name in ("long", *variables))
    if calls and (has_long or LONG_OPERAND.search(calls)):
        yield conversions.choices
    if not has_wide:
        return
    if any(_may_be_stored_in(name, text) for name in set(variables)):
        yield conversions.narrowings
    if conversions.LONG_DATA.search(near):
        yield conversions.containers
    if conversions.LONG_FUNCTION.search(";".join(_around(text, FUNCTION_STEMS))):
        yield conversions.long_functions


def _around(text: str, words: Iterable[str]) -> Iterator[str]:
    for word in words:
        for match in re.finditer(re.escape(word), text) if word in text else ():
            yield text[max(match.start() - AFTER_LONG, 0) : match.end() + AFTER_LONG]


def _may_be_stored_in(name: str, text: str) -> bool:
    """Whether a variable gets more than a literal, or a function of that name has a body."""
    store = rf"{name}(?<!\w{name})\s*+(?:[+|]?=(?!=)|\{{|\([^;]*?\{{)\s*+(?!-?\d\w*+\s*+[;,)}}])"
    return re.search(store, text) is not None


def _near_long(text: str) -> str:
    """The text around each `long` that is not in a comment, as far as its line shows."""
    pieces = []
    for match in LONG.finditer(text):
        before = text[max(match.start() - BEFORE_LONG, 0) : match.start()]
        line = before.rpartition("\n")[2].lstrip()
        if ("//" not in line and not line.startswith(("* ", "/*"))) or "*/" in line:
            pieces.append(before + text[match.start() : match.end() + AFTER_LONG])
    return ";".join(pieces)


def _shifts_a_long(text: str, at: int) -> bool:
    return SHIFTED_LONG.search(text, max(at - 24, 0), at) is not None


def _is_metal(text: str) -> bool:
    """Whether it is in Apple's shading language, where long and int64_t are one type."""
    return "<metal_" in text or "namespace metal" in text


def imported_aliases(operands: Operands, names: Iterable[str]) -> dict[str, str]:
    """Those of these names that included files define as one integer type, and that type."""
    own = operands.aliases.definitions
    found = {name: operands.of_type([name]) for name in names if name not in own}
    return {name: min(each.names) for name, each in found.items() if each.is_a(INTEGERS)}


def faults(
    path: str, operands: Operands, suspects: Sequence[Suspect], targets: Iterable[TargetModel]
) -> tuple[WidthFault, ...]:
    source, aliases = operands.source, operands.aliases
    if not suspects or _is_metal(source.text):
        return ()
    targets = list(targets)
    views = [View(source, aliases, target) for target in targets if target.may_compile(path)]
    everywhere = [View(source, aliases, target) for target in targets]
    sure = (
        x for x in suspects if not (x.kind in MISMATCHES and all(y.fails(x) for y in everywhere))
    )
    found = (_judge(path, source, suspect, views) for suspect in sure)
    return tuple(fault for fault in found if fault.targets)


def _judge(path: str, source: Source, suspect: Suspect, views: list[View]) -> WidthFault:
    hit, certain = [], []
    # A macro's body is only compiled where the macro is used.
    in_code = all(source.code[at] == source.masked[at] for at in suspect.offsets)
    for view in views:
        if not view.fails(suspect) or view.reach.refused:
            continue
        compiles = view.compiles(suspect.offsets)
        if compiles or view.compiles_with_options(suspect.offsets):
            hit.append(view.target.name)
            if compiles and in_code:
                certain.append(view.target.name)
    places = [source.location(path, at, suspect.end) for at in suspect.offsets] if hit else []
    return WidthFault(suspect.kind, suspect.what, tuple(places), tuple(hit), tuple(certain))

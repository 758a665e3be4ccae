"""Code that takes `long` for a 64-bit integer, and the targets on which that is wrong."""

from collections.abc import Callable, Iterable, Iterator

from builddoctor.cxx.facts import WidthFault
from builddoctor.cxx.syntax.source import Source
from builddoctor.cxx.widths import collisions, uses
from builddoctor.cxx.widths.data_model import Aliases, Suspect, TargetModel, View
from builddoctor.model.lazy_regex import lazy

Finder = Callable[[Source, Aliases], Iterator[Suspect]]

# Those for whole files start with a literal, which is found at the speed of a substring search.
LONG = lazy(r"long\b")
LONG_FORMAT = lazy(r"%[-+ #0-9.*]{0,12}+l[diuxXo]")
SHIFT = lazy(r"<<[\s(]*+(?:[3-6]\d\b|0[xX][23]|[A-Z][A-Z_]{2}|\d\d?\s*+[*+])")
ASSERTION = lazy(r"_(?:assert|ASSERT)(?:_MSG)?\s*+\([^;\"]{0,400}?long\b")
ALIAS_OF_LONG = lazy(r"(?:using\s++\w++\s*+=|typedef)\s*+(?:unsigned\s++)?long\b")
SHIFTED_LONG = lazy(r"(?:[0-9a-fA-F][uU]?[lL][uU]?|long[\s\w>]*+[()][\s\d)]++)\s*+\Z")
ACCESSOR = lazy(r"(?:ptr|item|data|ccessor\d*+)\s*+<[\w\s]{0,30}long")
POINTER = lazy(r"long(?<!long long)(?:\s++(?:int|unsigned|const))*+\s*+\*")
SIGNATURE = collisions.LONG_IN_SIGNATURE
BEFORE_LONG, AFTER_LONG = 60, 30


def finders_for(text: str, *, has_shift: bool) -> list[Finder]:
    """The searches that could find something in this text: none, for most files."""
    finders = list(_finders_of_long(text)) if "long" in text else []
    if has_shift and any(_shifts_a_long(text, match.start()) for match in SHIFT.finditer(text)):
        finders.append(uses.shifts)
    if "%" in text and LONG_FORMAT.search(text):
        finders.append(uses.formats)
    return finders


def _finders_of_long(text: str) -> Iterator[Finder]:
    spans = (match.span() for match in LONG.finditer(text))
    near = ";".join(text[max(start - BEFORE_LONG, 0) : end + AFTER_LONG] for start, end in spans)
    has_alias = ALIAS_OF_LONG.search(near) is not None
    has_int64, has_tensors = "int64_t" in text, "data_ptr" in text
    if ASSERTION.search(text) or (has_alias and "_assert" in text):
        yield uses.assertions
    if ACCESSOR.search(near) or (has_alias and (has_tensors or "ccessor" in text)):
        yield uses.accessors
    if (has_int64 or has_tensors) and POINTER.search(near):
        yield uses.pointers
    if has_int64 and SIGNATURE.search(near):
        yield collisions.collisions


def _shifts_a_long(text: str, at: int) -> bool:
    return SHIFTED_LONG.search(text, max(at - 24, 0), at) is not None


def faults(
    path: str, source: Source, finders: list[Finder], targets: Iterable[TargetModel]
) -> tuple[WidthFault, ...]:
    if not finders:
        return ()
    aliases = Aliases(source)
    suspects = [suspect for finder in finders for suspect in finder(source, aliases)]
    if not suspects:
        return ()
    views = [View(source, aliases, target) for target in targets if target.may_compile(path)]
    found = (_judge(path, source, suspect, views) for suspect in suspects)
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

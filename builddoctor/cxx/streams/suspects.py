"""What one header's own text shows to be wrong, or possibly wrong, with an `operator<<`."""

import re
from collections import defaultdict
from collections.abc import Iterator

from builddoctor.cxx import filenames, system_headers
from builddoctor.cxx.facts import StreamFault, StreamSuspect
from builddoctor.cxx.streams.operators import StreamOperator, Streams
from builddoctor.cxx.syntax import lexer
from builddoctor.cxx.syntax.conditions import Reach, names_tested
from builddoctor.cxx.syntax.declarators import TYPE_WORDS
from builddoctor.cxx.syntax.expressions import MacroEnvironment
from builddoctor.cxx.syntax.source import Directive, Source
from builddoctor.model import limits
from builddoctor.model.lazy_regex import lazy

OPERATOR = lazy(r"operator\s*+<<")
OPERATOR_IN_CODE = lazy(r"operator\s*+<<\s*+\(")
# Under these no output stream exists, or no compiler is reading.
NO_STREAMS = lazy(
    r"^__(?:cplusplus|cpp_|has_|CUDA|HIP|SYCL|METAL|OPENCL|NVCC)|RTC|SWIG|DOXYGEN|_DEVICE_|^true$"
)
VISIBLY_SHARED = lazy(r"\b(?:inline|template|friend|static)\b")
PLAIN_EXPORT = lazy(r"(?:API|EXPORT|DLL|DECL|PUBLIC)$")
BUILT_IN = r"(?:bool|char|short|int|long|unsigned|float|double|u?int\d++_t|size_t)"
BUILT_IN_VARIABLE = lazy(rf"\b{BUILT_IN}[\s*&]++(\w++)(?:\s*+,\s*+(\w++))?")
BUILT_IN_NAME = lazy(BUILT_IN)
LONGEST_BODY = 20_000


def may_have_operator(text: str) -> bool:
    return OPERATOR.search(text) is not None


def suspects(path: str, source: Source) -> tuple[StreamSuspect, ...]:
    includes = [
        each
        for each in source.directives
        if each.name == "include" and each.argument[1:-1] in system_headers.DEFINE_OSTREAM
    ]
    has_stream = any(not source.guards_at(each.offset) for each in includes)
    places = [match.start() for match in OPERATOR_IN_CODE.finditer(source.code)]
    if not any(_needs_a_closer_look(source, at, has_stream) for at in places):
        return ()
    streams = Streams(source)
    found = list(_guarded(path, streams))
    live = Reach(source, MacroEnvironment({"__cplusplus": "201703"}))
    includes = [each for each in includes if live.at(each.offset) is not False]
    always_included = not all(_is_optional(source, each) for each in includes)
    built_in = {name for pair in BUILT_IN_VARIABLE.findall(source.code) for name in pair}
    declared_shared = {each.printed for each in streams.operators if _is_shared(each)}
    for operator in streams.operators:
        offset = operator.statement.offset
        if not operator.statement.body or operator.is_template or live.at(offset) is False:
            continue
        place = source.location(path, offset, operator.statement.body[0])
        if operator.printed not in declared_shared and not _is_compiled_once(path, source, offset):
            found.append(StreamSuspect(StreamFault.NOT_INLINE, operator.type_name, place))
        # An operator under a guard is taken to come and go with the include under one.
        is_included = always_included or (includes and source.guards_at(offset))
        if not is_included and _writes_to_stream(source, operator, built_in):
            found.append(StreamSuspect(StreamFault.NO_DIRECT_INCLUDE, operator.type_name, place))
    return tuple(found)


def _needs_a_closer_look(source: Source, at: int, has_stream: bool) -> bool:
    """Whether it must be outlined. Most are declarations, or plainly inline."""
    if source.guards_at(at):
        return True
    ahead = source.code[at : at + 400]
    if ";" in ahead.partition("{")[0]:
        return False
    head = re.split(r"[;{}]", source.code[max(at - 400, 0) : at])[-1]
    if re.search(r"\btemplate\s*+<\s*+\w", head):
        return False
    return not (has_stream and VISIBLY_SHARED.search(head) and "template" not in head)


def _is_optional(source: Source, include: Directive) -> bool:
    """Whether a user's setting can remove it, with no other arm to take its place."""
    guards = source.guards_at(include.offset)
    if any(guard.has_alternative or guard.previous for guard in guards):
        return False
    return any(not NO_STREAMS.search(name) for name in names_tested(guards))


def _is_shared(operator: StreamOperator) -> bool:
    """Whether several objects may define it. A macro before it may stand for `inline`."""
    statement, before = operator.statement, operator.declarator.before
    if statement.scope.unnamed or statement.after_macro:
        return True
    if statement.scope.owner and (statement.body or "inline" in before):
        return True
    returned = {"std", "friend", "extern", "auto", "void", *operator.declarator.parameters[0]}
    others = [word for word in before if lexer.is_name(word) and word not in returned]
    return not all(
        PLAIN_EXPORT.search(word) or "dll" in word or word == "visibility" for word in others
    )


def _is_compiled_once(path: str, source: Source, at: int) -> bool:
    """Whether it is for one object only: a fragment, or an `X_IMPLEMENTATION` part."""
    if filenames.suffix(path) in filenames.FRAGMENT_SUFFIXES:
        return True
    branch = source.branch_at(at)
    names = names_tested(branch.enclosing()) if branch else []
    return any(re.search("IMPL|MAIN|DEFINE|SOURCE|BUILD|DOXYGEN|SWIG", name) for name in names)


def _writes_to_stream(source: Source, operator: StreamOperator, built_in: set[str]) -> bool:
    """Passing the stream on, or printing a class with it, needs no definition of it."""
    if not operator.statement.body or not operator.stream:
        return False
    start, end = operator.statement.body
    tokens = lexer.tokenize(source.code[start : min(end, start + LONGEST_BODY)])
    for index, token in enumerate(tokens[:-2]):
        if token == operator.stream and tokens[index + 1] == ".":
            return True
        is_output = token == "<<" and operator.stream in tokens[max(index - 30, 0) : index]
        if is_output and _is_built_in(tokens[index + 1 : index + 12], built_in):
            return True
    return False


def _is_built_in(tokens: list[str], built_in: set[str]) -> bool:
    ends = [index for index, token in enumerate(tokens) if token in ("<<", ";")]
    operand = tokens[: ends[0]] if ends else tokens
    words = [token for token in operand if token not in ("(", "<", "static_cast", "std", "::")]
    if not words:
        return False
    if words[0][0] in "\"'0123456789" or words[0] == "endl" or BUILT_IN_NAME.fullmatch(words[0]):
        return True
    member = [token for token in operand if token not in ("(", ")")]
    return member[-2:-1] in (["."], ["->"]) and member[-1] in built_in - TYPE_WORDS


def _guarded(path: str, streams: Streams) -> Iterator[StreamSuspect]:
    source = streams.source
    by_type: defaultdict[str, list[int]] = defaultdict(list)
    for operator in streams.operators:
        # One body may have a head in each arm of an #if.
        head, start = operator.statement.head, operator.statement.offset
        heads = [start + match.start() for match in OPERATOR_IN_CODE.finditer(head)]
        by_type[operator.type_name] += heads or [start]
    configurations = Configurations(source)
    for name, offsets in by_type.items():
        if not all(map(source.guards_at, offsets)):
            continue
        printed = streams.types.get(name)
        if printed and not printed.conversions:
            continue
        for macros, reach in configurations.deciding(offsets):
            if reach.refused or any(reach.at(offset) is not False for offset in offsets):
                continue
            if printed and not any(map(reach.at, printed.conversions)):
                continue
            fault = StreamFault.GUARDED if printed else StreamFault.GUARDED_ELSEWHERE
            yield StreamSuspect(fault, name, source.location(path, offsets[-1]), macros)
            break


class Configurations:
    """A file under the settings that its users may choose for its guard macros."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._reaches: dict[tuple[str, ...], Reach] = {}

    def with_defined(self, names: tuple[str, ...]) -> Reach:
        if names not in self._reaches:
            limits.require_within(len(self._reaches), limits.GUARD_MACROS, "guards on operator<<")
            macros: dict[str, str | None] = {"__cplusplus": "201703", **dict.fromkeys(names, "1")}
            self._reaches[names] = Reach(self._source, MacroEnvironment(macros, closed=True))
        return self._reaches[names]

    def deciding(self, offsets: list[int]) -> Iterator[tuple[tuple[str, ...], Reach]]:
        """Each macro around these offsets defined alone, then all, then none."""
        guards = [guard for offset in offsets for guard in self._source.guards_at(offset)]
        tested = names_tested(guards)
        switches = tuple(name for name in tested if not NO_STREAMS.search(name))
        if not switches:
            return
        usual = self.with_defined(())
        if all(usual.at(offset) is False for offset in offsets):
            # Off by default is a fault only if these macros alone can turn it on.
            if any(self.with_defined(switches).at(offset) for offset in offsets):
                yield switches, usual
            return
        for name in switches:
            yield (name,), self.with_defined((name,))
        yield switches, self.with_defined(switches)

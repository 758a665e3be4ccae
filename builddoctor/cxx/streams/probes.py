"""Code that prints each type that has an `operator<<`, for a compiler to judge."""

from collections.abc import Iterator
from typing import NamedTuple

from builddoctor.cxx.streams.operators import Streams
from builddoctor.cxx.streams.suspects import NO_STREAMS
from builddoctor.cxx.syntax.conditions import names_tested
from builddoctor.cxx.syntax.declarations import enclosing_namespace
from builddoctor.model.location import Location


class Probe(NamedTuple):
    """One line of code that prints a type, and the macros that users may set around it."""

    type_name: str
    code: str
    guards: tuple[str, ...]
    location: Location


def probes_for(path: str, streams: Streams) -> Iterator[Probe]:
    """A probe for each printable type but templates, for which no argument is known."""
    source = streams.source
    for operator in streams.operators:
        scope, offset = operator.statement.scope, operator.statement.offset
        if operator.is_template or scope.unnamed:
            continue
        printed = " ".join(operator.printed)
        if scope.owner and scope.names[-1:] == operator.printed:
            printed = "::" + "::".join(scope.names)
        namespaces = enclosing_namespace(scope)
        code = (
            "".join(f"namespace {name} {{ " for name in namespaces)
            + f"inline void builddoctor_probe(std::ostream& out, const {printed}& value) "
            + "{ out << value; }"
            + " }" * len(namespaces)
        )
        tested = names_tested(source.guards_at(offset))
        guards = tuple(name for name in tested if name[0] != "_" and not NO_STREAMS.search(name))
        yield Probe(operator.type_name, code, guards, source.location(path, offset))

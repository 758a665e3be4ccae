"""Which parts of a file a compiler reads, given what is known of its macros."""

import dataclasses
from collections.abc import Iterable

from builddoctor.cxx.syntax.expressions import MacroEnvironment, evaluate
from builddoctor.cxx.syntax.source import (
    ALTERNATIVES,
    DEFINITION,
    OPENERS,
    Branch,
    Directive,
    Source,
)
from builddoctor.model.lazy_regex import lazy

NAME = lazy(r"\b(?!defined\b)[A-Za-z_]\w*+")


def both(first: bool | None, second: bool | None) -> bool | None:
    return False if first is False or second is False else first and second


def names_tested(branches: Iterable[Branch]) -> list[str]:
    """The macros that decide whether these branches are taken."""
    names: list[str] = []
    seen: set[Branch] = set()
    for branch in branches:
        arm: Branch | None = branch
        while arm and arm not in seen:
            seen.add(arm)
            names += NAME.findall(arm.condition)
            arm = arm.previous
    return list(dict.fromkeys(names))


class Reach:
    """One run through a file's directives. It changes `environment` as they do."""

    def __init__(self, source: Source, environment: MacroEnvironment) -> None:
        self.source = source
        self.environment = environment
        # Whether an #error is certain: the file then declares this configuration unsupported.
        self.refused = False
        self._taken: dict[Branch | None, bool | None] = {None: True}
        self._none_taken_yet: dict[Branch | None, bool | None] = {None: True}
        for directive in source.directives:
            if directive.branch and (directive.name in OPENERS or directive.name in ALTERNATIVES):
                self._enter(directive.branch)
            elif directive.name in ("define", "undef"):
                self._define(directive)
            elif directive.name == "error" and self._taken[directive.branch]:
                self.refused |= not self._is_about_inclusion(directive)

    def at(self, offset: int) -> bool | None:
        return self._taken[self.source.branch_at(offset)]

    def _enter(self, branch: Branch) -> None:
        open_to_it = self._none_taken_yet[branch.previous]
        possible = both(self._taken[branch.parent], open_to_it)
        holds = False if possible is False else self._holds(branch)
        self._taken[branch] = both(possible, holds)
        self._none_taken_yet[branch] = both(open_to_it, None if holds is None else not holds)

    def _holds(self, branch: Branch) -> bool | None:
        if branch.is_include_guard:
            return True
        holds = evaluate(branch.condition, self.environment)
        if holds is None and self.source.wraps_file(branch):
            closed = dataclasses.replace(self.environment, closed=True)
            return evaluate(branch.condition, closed) or None
        return holds

    def _define(self, directive: Directive) -> None:
        if not (match := DEFINITION.match(directive.argument)):
            return
        name, taken = match[1], self._taken[directive.branch]
        if taken:
            self.environment.macros[name] = match[3] if directive.name == "define" else None
            self.environment.uncertain.discard(name)
        elif taken is None:
            self.environment.uncertain.add(name)
        elif directive.name == "define":
            # The file looks after this macro, so nobody else is expected to define it.
            self.environment.macros.setdefault(name, None)

    def _is_about_inclusion(self, directive: Directive) -> bool:
        """Whether an #error says "do not include this directly", not "unsupported"."""
        return directive.branch is None or not any(directive.branch.enclosing())

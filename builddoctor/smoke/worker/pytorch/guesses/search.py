"""Search for a sound call: try the openings, then follow each new refusal."""

from __future__ import annotations

import collections
import heapq
import itertools
import random
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from ...messages import Choice, Constant, Guess, Sample
from ...protocol import NotExercisedError, RefusedError, handles
from .. import errors
from ..calls import find_op
from .moves import Moves
from .openings import borrowed, is_free_data, openings
from .soundness import objection_to
from .values import call_of

# The search ends when so many tries bring no new refusal, or so many follow a usable guess.
PATIENCE, AFTER_USABLE = 400, 100
# In tries: what a lead gains by each check that it has passed, and loses by each like it and by
# each step that follows no hint.
PER_CHECK, PER_REPEAT, PER_BLIND_MOVE = 12, 8, 3
# One refusal is followed up from this many guesses that no hint has led to.
UNHINTED_LEADS = 4
CRASH = "Death: it crashes"
# What differs between two refusals by one check.
PARTICULARS = re.compile(r"(?<![a-z:\d])-?\d+[, ]*|\b(?:got|found|implemented for)\b.*")


class Lead:
    """A refused guess, and the ways on from it, each with its cost."""

    def __init__(self, moves: Moves, passed: frozenset[object], search: GuessSearch) -> None:
        # `passed` has an item for each check on the way to it.
        self.moves, self.passed = moves, passed
        self.steps = self._steps(search)

    def _steps(self, search: GuessSearch) -> Iterator[tuple[Choice, int]]:
        sources = (self.moves.hinted(search.refusal_of), 1), (self.moves.blind(), PER_BLIND_MOVE)
        for source, cost in sources:
            steps = list(source)
            search.random.shuffle(steps)
            yield from ((step, cost) for step in steps)


class GuessSearch:
    """A best-first search. A refusal of a new kind is taken to mean that a check was passed."""

    def __init__(self, request: Guess) -> None:
        self.request, self.schema = request, find_op(request.op)._schema
        # For each kind of refusal: its first wording, and how many leads have had it at each depth.
        self.refusals: dict[str, str] = {}
        self.repeats: collections.Counter[tuple[str, int]] = collections.Counter()
        self.queue: list[tuple[int, int, Lead]] = []
        # What each guess was answered with, which for a sound one is nothing.
        self.tried: dict[Choice, str] = {}
        self.usable: Choice | None = None
        self.last_try, self.last_news = request.tries, 0
        self.random = random.Random(0)

    def refusal_of(self, choice: Choice) -> str:
        if choice not in self.tried:
            self.tried[choice] = CRASH if choice in self.request.avoid else self._try(choice)
        return self.tried[choice]

    def _try(self, choice: Choice) -> str:
        try:
            objection = objection_to(call_of(self.request.op, choice), self.request.device, choice)
        except RefusedError as refusal:
            return str(refusal)
        if objection and objection.is_usable and self.usable is None:
            self.usable, self.last_try = choice, min(self.last_try, len(self.tried) + AFTER_USABLE)
        return objection.text if objection else ""

    def run(self, first: Iterable[Choice]) -> Choice | None:
        """A sound guess, if there is one within the time and the tries."""
        end = time.monotonic() + self.request.seconds
        fresh = ((choice, None) for choice in first if choice not in self.tried)
        for choice, followed in itertools.chain(fresh, self._further()):
            if not (refusal := self.refusal_of(choice)):
                return choice
            if len(self.tried) > self.last_try or time.monotonic() > end:
                break
            self._learn(choice, refusal, followed)
        return None

    def _further(self) -> Iterator[tuple[Choice, Lead | None]]:
        """Each step, with the lead whose hint it follows."""
        self.last_news = len(self.tried)
        # An op that has one answer to everything may be a stub, or need another device.
        while self.queue and len(self.tried) - self.last_news < (
            PATIENCE if len(self.refusals) > 1 else PATIENCE // 4
        ):
            spent, order, lead = heapq.heappop(self.queue)
            if step := next((x for x in lead.steps if not self.tried.get(x[0])), None):
                heapq.heappush(self.queue, (spent + step[1], order, lead))
                yield step[0], lead if step[1] == 1 else None

    def _learn(self, choice: Choice, refusal: str, followed: Lead | None) -> None:
        kind = PARTICULARS.sub("", refusal)
        if kind not in self.refusals:
            self.refusals[kind], self.last_news = refusal, len(self.tried)
        # After a hint, the same words may be about the next argument.
        elif followed is None and self.repeats[kind, 1] >= UNHINTED_LEADS:
            return
        passed = (followed.passed if followed else frozenset()) | {kind}
        if followed and followed.moves.is_certain:
            passed |= {len(self.tried)}
        self.repeats[kind, len(passed)] += 1
        lead = Lead(Moves(self.schema.arguments, choice, refusal), passed, self)
        handicap = PER_REPEAT * self.repeats[kind, len(passed)] - PER_CHECK * len(passed)
        heapq.heappush(self.queue, (handicap, len(self.tried), lead))


@handles(Guess)
@errors.reading_results()
def find(request: Guess) -> Sample:
    search = GuessSearch(request)
    sample = Sample(request.op, request.device, is_guessed=True)
    if (choice := search.run(_first_choices(request, search.schema))) is not None:
        is_plain = call_of(request.op, choice).is_all_data and is_free_data(search.schema)
        return replace(sample, choice=choice, is_unconstrained=is_plain)
    if search.usable is None:
        refusals = (text for text in search.refusals.values() if text != CRASH)
        raise NotExercisedError(next(refusals, "no guess gets an answer"))
    return replace(sample, choice=search.usable)


def _first_choices(request: Guess, schema: Any) -> Iterator[Choice]:
    others = list(borrowed(schema, request.relatives))
    if request.is_second:
        return iter(others)
    # Another op's output is a last resort, since a plainer guess makes a plainer reproducer.
    early = (choice for choice in others if not isinstance(choice[0], Constant))
    return itertools.chain(early, openings(schema))

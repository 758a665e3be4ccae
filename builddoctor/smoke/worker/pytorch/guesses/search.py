"""Search for a sound call: try the openings, then follow each new refusal."""

from __future__ import annotations

import collections
import heapq
import itertools
import random
import re
import time
from collections.abc import Iterator, Sequence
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
# In tries: what a lead gains by each check that it has passed, and loses by needing no hint.
PER_CHECK, PER_BLIND_MOVE = 12, 3
# One refusal is followed up from this many guesses that no hint has led to.
UNHINTED_LEADS = 4
CRASH = "Death: it crashes"
# What differs between two refusals by one check.
PARTICULARS = re.compile(r"(?<![a-z:\d])-?\d+[, ]*|\b(?:got|found|implemented for)\b.*")


class Lead:
    """A refused guess, and the ways on from it. `passed` has the refusals on the way to it."""

    def __init__(self, moves: Moves, passed: frozenset[str], shuffle: random.Random) -> None:
        self.moves, self.passed, self.shuffle = moves, passed, shuffle
        self.steps = self._steps()

    def _steps(self) -> Iterator[tuple[Choice, int]]:
        for source, cost in ((self.moves.hinted, 1), (self.moves.blind, PER_BLIND_MOVE)):
            steps = list(source())
            self.shuffle.shuffle(steps)
            yield from ((step, cost) for step in steps)


class Search:
    """A best-first search. A refusal of a new kind is taken to mean that a check was passed."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        self.arguments = arguments
        # For each kind of refusal: its first wording, and how many leads have had it.
        self.refusals: dict[str, str] = {}
        self.repeats: collections.Counter[str] = collections.Counter()
        self.queue: list[tuple[int, int, Lead]] = []
        self.tried: set[Choice] = set()
        self.deadline = PATIENCE
        self.shuffle = random.Random(0)

    def choices(self, first: Iterator[Choice]) -> Iterator[tuple[Choice, Lead | None]]:
        """Each with the lead whose hint it follows."""
        for choice in (item for item in first if item not in self.tried):
            self.tried.add(choice)
            yield choice, None
        # An op that has one answer to everything may be a stub, or need another device.
        self.deadline = len(self.tried) + (PATIENCE if len(self.refusals) > 1 else PATIENCE // 4)
        while self.queue and len(self.tried) < self.deadline:
            spent, order, lead = heapq.heappop(self.queue)
            fresh = ((step, cost) for step, cost in lead.steps if step not in self.tried)
            if found := next(fresh, None):
                heapq.heappush(self.queue, (spent + found[1], order, lead))
                self.tried.add(found[0])
                yield found[0], lead if found[1] == 1 else None

    def learn(self, choice: Choice, refusal: str, followed: Lead | None) -> None:
        kind = PARTICULARS.sub("", refusal)
        if kind not in self.refusals:
            self.refusals[kind] = refusal
            self.deadline = max(self.deadline, len(self.tried) + PATIENCE)
        # After a hint, the same words may be about the next argument.
        elif followed is None and self.repeats[kind] >= UNHINTED_LEADS:
            return
        self.repeats[kind] += 1
        passed = (followed.passed if followed else frozenset()) | {kind}
        lead = Lead(Moves(self.arguments, choice, refusal), passed, self.shuffle)
        handicap = self.repeats[kind] - PER_CHECK * len(passed)
        heapq.heappush(self.queue, (handicap, len(self.tried), lead))


@handles(Guess)
@errors.reading_results()
def find(request: Guess) -> Sample:
    op, device, schema = request.op, request.device, find_op(request.op)._schema
    search, usable, last_try = Search(schema.arguments), None, request.tries
    end = time.monotonic() + request.seconds
    for choice, followed in search.choices(_first_choices(request, schema)):
        refusal = CRASH
        try:
            if choice not in request.avoid:
                call = call_of(op, choice)
                if not (objection := objection_to(call, device, choice)):
                    is_plain = call.is_all_data and is_free_data(schema)
                    return _sample(request, choice, is_unconstrained=is_plain)
                refusal = objection.text
                if objection.is_usable and usable is None:
                    usable, last_try = choice, min(last_try, len(search.tried) + AFTER_USABLE)
        except RefusedError as error:
            refusal = str(error)
        if len(search.tried) > last_try or time.monotonic() > end:
            break
        search.learn(choice, refusal, followed)
    if usable is None:
        refusals = (text for text in search.refusals.values() if text != CRASH)
        raise NotExercisedError(next(refusals, "no guess gets an answer"))
    return _sample(request, usable)


def _first_choices(request: Guess, schema: Any) -> Iterator[Choice]:
    others = list(borrowed(schema, request.relatives))
    if request.is_second:
        return iter(others)
    # Another op's output is a last resort, since a plainer guess makes a plainer reproducer.
    early = (choice for choice in others if not isinstance(choice[0], Constant))
    return itertools.chain(early, openings(schema))


def _sample(request: Guess, choice: Choice, *, is_unconstrained: bool = False) -> Sample:
    return Sample(request.op, request.device, "", 0, choice, True, is_unconstrained)

"""Search for a sound call: try the openings, then follow each new refusal."""

from __future__ import annotations

import collections
import random
import re
from collections.abc import Iterator, Sequence
from typing import Any

from ...messages import Choice, Guess, Sample
from ...protocol import NotExercisedError, RefusedError, handles
from ..calls import find_op
from .moves import Moves
from .openings import openings
from .soundness import objection_to
from .values import call_of

MOST_TRIES = 1500
# The search ends when so many tries bring no new refusal, or so many follow a usable guess.
PATIENCE, AFTER_USABLE = 300, 100
CRASH = "Death: it crashes"


class Lead:
    """One kind of refusal, and the guesses to try for it."""

    def __init__(self, refusal: str) -> None:
        self.refusal = refusal
        self.hinted: collections.deque[Choice] = collections.deque()
        self.blind: list[Choice] = []
        self.tries = 0


class Search:
    """Shares its tries among the kinds of refusal. A new kind means that a check was passed."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        self.arguments = arguments
        self.leads: dict[str, Lead] = {}
        self.tried: set[Choice] = set()
        self.deadline = PATIENCE
        self.random = random.Random(0)

    def choices(self, first: Iterator[Choice]) -> Iterator[tuple[Choice, Lead | None]]:
        """Each with the lead whose hint it follows."""
        for choice in first:
            self.tried.add(choice)
            yield choice, None
        self.deadline = len(self.tried) + PATIENCE
        while len(self.tried) < min(self.deadline, MOST_TRIES):
            alive = [lead for lead in reversed(self.leads.values()) if lead.hinted or lead.blind]
            if not alive:
                return
            lead = min(alive, key=lambda item: item.tries)
            is_hinted = bool(lead.hinted) and (lead.tries % 4 < 3 or not lead.blind)
            choice = lead.hinted.popleft() if is_hinted else lead.blind.pop()
            if choice not in self.tried:
                self.tried.add(choice)
                lead.tries += 1
                yield choice, lead if is_hinted else None

    def learn(self, choice: Choice, refusal: str, followed: Lead | None) -> None:
        kind = re.sub(r"(?<![a-z(\[])\d+| (?:got|found) [\[(\d].*", "", refusal)
        is_new = kind not in self.leads
        lead = self.leads.setdefault(kind, Lead(refusal))
        if is_new:
            moves = Moves(self.arguments, choice, refusal)
            lead.hinted.extend(moves.hinted())
            lead.blind = list(moves.blind())
            self.random.shuffle(lead.blind)
            self.deadline = max(self.deadline, len(self.tried) + PATIENCE)
        elif followed and len(lead.hinted) < MOST_TRIES:
            # The same words may now be about the next argument.
            moves = Moves(self.arguments, choice, refusal)
            steps = list(moves.hinted())
            self.random.shuffle(steps)
            if moves.dtypes:
                lead.hinted.extendleft(steps)
            else:
                lead.hinted.extend(steps)


@handles(Guess)
def find(request: Guess) -> Sample:
    op, device, schema = request.op, request.device, find_op(request.op)._schema
    search, usable, last_try = Search(schema.arguments), None, MOST_TRIES
    for choice, followed in search.choices(openings(schema)):
        call, refusal = call_of(op, choice), CRASH
        try:
            if choice not in request.avoid:
                if not (objection := objection_to(call, device, choice)):
                    return _sample(request, choice, is_unconstrained=call.is_all_data)
                refusal = objection.text
                if objection.is_usable and usable is None:
                    usable, last_try = choice, len(search.tried) + AFTER_USABLE
        except RefusedError as error:
            refusal = str(error)
        if len(search.tried) > last_try:
            break
        search.learn(choice, refusal, followed)
    if usable is None:
        leads = (lead.refusal for lead in search.leads.values() if lead.refusal != CRASH)
        raise NotExercisedError(next(leads, "each one crashes"))
    return _sample(request, usable)


def _sample(request: Guess, choice: Choice, *, is_unconstrained: bool = False) -> Sample:
    return Sample(request.op, request.device, "", 0, choice, True, is_unconstrained)

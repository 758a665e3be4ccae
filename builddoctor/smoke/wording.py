"""How messages speak of a variation, and of what an op raised."""

from __future__ import annotations

import re
from collections.abc import Sequence

OUT_STATES = {"contents": "is not zeroed", "dtype": "has another dtype"}
LONGEST_REFUSAL = 140


def circumstance(variation: Sequence[str]) -> str:
    match variation:
        case ["dtype", dtype]:
            return f" with {dtype} input"
        case ["strides", name, layout]:
            return f" when `{name}` is {layout}"
        case ["out", name, state]:
            return f" when `{name}` {OUT_STATES.get(state, f'is {state}')}"
        case ["empty"]:
            return " with empty input"
    return ""


def brief(refusal: str) -> str:
    text = re.sub(r"(?<![\w.])/(?:[^/\s]+/)+", "", refusal)
    return text if len(text) <= LONGEST_REFUSAL else f"{text[:LONGEST_REFUSAL].rstrip()}..."

"""From a sample to its call and its unvaried result."""

from __future__ import annotations

import functools

from ..messages import Sample
from . import out_arguments, recording
from .calls import Call
from .guesses import values
from .reference_result import ReferenceResult


def call_for(op: str, sample: Sample) -> Call:
    call = recording.read(sample.file) if sample.file else values.call_of(sample.op, sample.choice)
    return out_arguments.completed(op, call, sample.home)


@functools.lru_cache(maxsize=4)
def reference_for(op: str, sample: Sample, device: str) -> ReferenceResult:
    return ReferenceResult(call_for(op, sample), device)

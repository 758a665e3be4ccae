"""Get the input of an op from the op that calls it: a backward's, by running its forward."""

from __future__ import annotations

from ..call_log import CallLog
from ..import_tracker import TRACKER
from ..messages import RecordInner
from ..protocol import handles
from . import gradients
from .interception import InnerCalls
from .recording import Recorder
from .samples import call_for


@handles(RecordInner)
def record(request: RecordInner) -> None:
    sample, others = request.sample, TRACKER.ops.keys() - {request.sample.op}
    with InnerCalls(Recorder(CallLog(request.directory), request.largest), others):
        gradients.run_both_ways(call_for(sample.op, sample), sample.home)

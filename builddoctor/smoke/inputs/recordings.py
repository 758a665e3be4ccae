"""Read the calls that were recorded, and choose those to replay."""

import os
from collections import defaultdict
from dataclasses import dataclass, field, replace

from builddoctor.model import limits
from builddoctor.smoke.worker.call_log import CallLog
from builddoctor.smoke.worker.messages import ImportNote, Recorded, Sample


@dataclass
class Recording:
    """What some processes logged: the wheel's modules, and each op's calls by signature."""

    modules: dict[str, None] = field(default_factory=dict)
    # Files that stood in the place of a package of the wheel.
    impostors: set[str] = field(default_factory=set)
    calls: dict[str, dict[str, Recorded]] = field(default_factory=lambda: defaultdict(dict))

    def add(self, directory: str) -> None:
        for entry in CallLog(directory).read():
            if isinstance(entry, ImportNote) and entry.impostor:
                self.impostors.add(entry.impostor)
            elif isinstance(entry, ImportNote):
                self.modules |= dict.fromkeys(entry.modules)
            # The file of a call that was refused has been removed.
            elif isinstance(entry, Recorded) and (not entry.file or os.path.exists(entry.file)):
                known = self.calls[entry.op].get(entry.signature)
                if not (known and known.file):
                    self.calls[entry.op][entry.signature] = entry

    def samples(self, op: str, origin: Sample | None = None) -> list[Sample]:
        """The most varied of an op's calls: each adds as many new traits as any that is left.

        They are as trustworthy as the `origin` that led to them.
        """
        waiting = [entry for entry in self.calls.get(op, {}).values() if entry.file]
        chosen, covered = list[Sample](), set[str]()
        while waiting and len(chosen) < limits.REPLAYED_CALLS:
            best = max(waiting, key=lambda entry: len(set(entry.traits) - covered))
            waiting.remove(best)
            covered.update(best.traits)
            sample = replace(origin or Sample(op), op=op, choice=(), in_backward=best.in_backward)
            chosen.append(replace(sample, file=best.file, size=os.path.getsize(best.file)))
        return chosen

    def obstacle(self, op: str) -> str:
        """Why one of its calls could not be kept, if one could not."""
        return next((x.obstacle for x in self.calls.get(op, {}).values() if x.obstacle), "")

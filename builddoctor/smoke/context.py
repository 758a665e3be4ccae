"""What the stages of one wheel's smoke run share."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from builddoctor.model import limits
from builddoctor.model.options import Options
from builddoctor.smoke import reproducers
from builddoctor.smoke.environment.installation import Environment
from builddoctor.smoke.observations import Results, Tally, Topic
from builddoctor.smoke.supervisor import Reply, Supervisor
from builddoctor.smoke.wheel_index import WheelIndex

SCHEME_KEYS = {"site": "platlib", "scripts": "scripts"}


@dataclass
class SmokeContext:
    contents: WheelIndex
    environment: Environment
    supervisor: Supervisor
    options: Options
    topics: frozenset[Topic]
    results: Results
    progress: Callable[[str], None]
    # The load stage's cases, which belong to no one device.
    loading: Tally = field(default_factory=Tally)
    # What a reproducer must run first to have the wheel's ops.
    preamble: list[str] = field(default_factory=list)

    @property
    def first_time_seconds(self) -> float:
        """For a request that may import torch or start a device."""
        return self.options.case_timeout + limits.START_SECONDS

    @property
    def slow_seconds(self) -> float:
        return self.options.case_timeout * limits.SLOW_FACTOR

    def keep(self, action: str, line: str, **arguments: Any) -> None:
        """Have later workers, and reproducers, repeat a request that has succeeded."""
        if (action, arguments) not in self.supervisor.setup:
            self.supervisor.extend_setup(action, **arguments)
        if line and line not in self.preamble:
            self.preamble.append(line)

    def path_code(self, member: str) -> str:
        """An expression for where a member is, in any environment that holds the wheel."""
        wheel = self.contents.wheel
        kind, path = wheel.scheme_path(wheel.members[member])
        return f"sysconfig.get_path({SCHEME_KEYS.get(kind, 'data')!r}) + {'/' + path!r}"

    def reproducer(self, code: str, *, torch: bool = True, wheel: bool = True) -> str:
        imports = [*(["import torch"] if torch else []), *(self.preamble if wheel else [])]
        return reproducers.script(imports, code)

    def note_bug(self, what: str, reply: Reply) -> None:
        if os.environ.get("BUILDDOCTOR_DEBUG"):
            raise RuntimeError(f"{what}: {reply.bug}")
        last = self.environment.tidy(str(reply.bug).strip().splitlines()[-1])
        reason = f"internal fault: {last}; BUILDDOCTOR_DEBUG=1 shows where"
        self.results.gap(what, reason, required=True)

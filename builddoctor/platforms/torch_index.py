"""What each torch release on PyPI holds, from the files that tools/torch_index.py makes.

A file is text under zstd. Its first line is JSON, with the `builds` and the `homes`. A home gives,
for each library, a bit for each build in which it exports a symbol. Each further line is a symbol
and the number of its home, in order.
"""

import bisect
import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple


class TorchBuild(NamedTuple):
    """One release for one platform. Its libraries go by their stems, with those that each links."""

    bit: int
    version: str
    arch: str
    # The minor versions of Python 3 for which it has wheels.
    pythons: list[int]
    libraries: Mapping[str, list[str]]
    cuda: str | None
    gpus: list[str]
    cxx11_abi: bool | None

    @property
    def minor(self) -> str:
        return self.version.rpartition(".")[0]

    def reached_from(self, libraries: frozenset[str]) -> set[str]:
        """Those that linking some of its libraries brings in."""
        reached, pending = set[str](), set(libraries)
        while pending:
            reached |= pending
            pending = {x for name in pending for x in self.libraries.get(name, ())} - reached
        return reached


class TorchIndex:
    """The builds for one operating system."""

    def __init__(self, packed: bytes) -> None:
        import zstandard

        self._text = zstandard.decompress(packed)
        self._start = self._text.index(b"\n") + 1
        heading = json.loads(self._text[: self._start])
        self.builds = [TorchBuild(1 << n, **row) for n, row in enumerate(heading["builds"])]
        self._homes: list[dict[str, int]] = heading["homes"]
        self.home_of = functools.cache(self._home_of)

    def _home_of(self, symbol: str) -> Mapping[str, int]:
        """For each library that has ever exported a symbol, the bits of those builds."""
        name, places = symbol.encode(errors="replace"), range(self._start, len(self._text))
        first = bisect.bisect_left(places, name, key=lambda at: self._line_at(at)[0])
        found, number = self._line_at(places[min(first, len(places) - 1)])
        return self._homes[int(number)] if found == name else {}

    def _line_at(self, offset: int) -> list[bytes]:
        text = self._text
        return text[text.rfind(b"\n", 0, offset) + 1 : text.index(b"\n", offset)].split()


def index_path(system: str) -> Path:
    return Path(__file__).parent / "data" / f"torch-{system}.zst"


@functools.cache
def torch_index(system: str) -> TorchIndex:
    return TorchIndex(index_path(system).read_bytes())

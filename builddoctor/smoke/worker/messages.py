"""What a supervisor and its worker say to each other, as one line of JSON each."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from . import outcomes
from .outcomes import Outcome

T = TypeVar("T")
# What was guessed for each argument of an op: an `Array`, a `Constant`, a plain value or a tuple.
Choice = tuple[Any, ...]
Check = Literal["plain", "mutation", "uninitialised", "sharding", "fake", "gradient", "compile"]
Change = Literal["meta", "device", "dtype", "strides", "out", "empty", "size"]


def encode(message: object) -> str:
    return json.dumps(message, default=lambda item: {"@": type(item).__name__, **vars(item)})


def decode(line: str | bytes) -> object:
    return json.loads(line, object_hook=_build)


def _build(fields: dict[str, Any]) -> object:
    if "@" not in fields:
        return fields
    kind = {**globals(), **vars(outcomes)}[fields.pop("@")]
    return kind(**{key: _frozen(value) for key, value in fields.items()})


def _frozen(value: object) -> object:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


@dataclass(frozen=True)
class Array:
    """A guessed tensor. `fill` names the pattern of its values."""

    shape: tuple[int, ...]
    dtype: str
    fill: str = "wave"


@dataclass(frozen=True)
class Constant:
    """A guessed value that JSON cannot hold, as code."""

    code: str


@dataclass(frozen=True)
class Journal:
    """What is about to run, since the process may not live to say so afterwards."""

    code: str = ""
    device: str = ""
    # The input is being made or tried out, so a death now shows no fault of the op.
    preparing: bool = False
    choice: Choice | None = None


@dataclass(frozen=True)
class Loading:
    """The member that is being loaded now, if any."""

    member: str | None


@dataclass(frozen=True)
class Answer:
    """The end of a request: its result, or the worker's own traceback, or its fork's death."""

    result: Any = None
    must_restart: bool = False
    bug: str | None = None
    died: int | None = None


@dataclass(frozen=True)
class LoadReport:
    """The process after an import or a load. `errors` go from the last exception to the first."""

    # For each of the wheel's libraries that has been tried: why it failed, or None.
    loads: dict[str, str | None]
    torch_version: str | None
    # Grows whenever one of the wheel's ops is defined or gains a kernel.
    registrations: int
    errors: tuple[str, ...] = ()
    absent_module: str | None = None
    # A module of another distribution that raised, or that stands in the imported one's place.
    raised_in: str | None = None
    shadowed_by: str | None = None
    deliberate: bool = False
    # Submodules that the wheel's code has sought, and that do not exist.
    unfound: tuple[str, ...] = ()
    # The imported module's `__version__`.
    version: str | None = None
    # On a free-threaded Python: the member whose loading turned the GIL on.
    needs_gil: str | None = None


@dataclass(frozen=True)
class Device:
    """A device that torch sees. Reports use `name`, and torch `target`: rocm:0 is cuda:0."""

    name: str
    target: str
    hardware: str = ""
    architecture: str = ""
    # In bytes. `limit` is the most that one process may have.
    memory: int | None = None
    free: int | None = None
    limit: int | None = None
    integrated: bool | None = None
    built_for: bool | None = None


@dataclass(frozen=True)
class Inventory:
    """A torch, its devices, and for each kind that it is built for but cannot use, the reason."""

    version: str
    devices: tuple[Device, ...]
    absent: dict[str, str]
    # PrivateUse1's name, and the member of the wheel under test that provides it.
    backend: str
    backend_member: str | None
    # The CUDA or ROCm architectures that torch has code for.
    gpu_code: tuple[str, ...] = ()


@dataclass(frozen=True)
class Op:
    """An op as the dispatcher lists it. Without a `schema` it has kernels but no definition."""

    name: str
    # The members that registered it and its sharding rules.
    member: str | None
    sharding_member: str | None
    # Dispatch key -> where its kernel was registered.
    kernels: dict[str, str]
    schema: str | None = None
    takes_tensors: bool = False
    takes_path: bool = False
    # The op that returns what this one writes to `out`.
    functional: str | None = None
    takes_device: bool = False
    has_fake: bool = False
    arguments: tuple[str, ...] = ()


@dataclass(frozen=True)
class Sample:
    """A call to `op`, recorded in a file or guessed, and a device on which it is to succeed."""

    op: str
    home: str = "cpu"
    file: str = ""
    size: int = 0
    choice: Choice = ()
    # It is a guess, or a call that a guess led to.
    is_guessed: bool = False
    # A guess that cannot be invalid: floating-point data alone, which no check has objected to.
    is_unconstrained: bool = False
    # A backward pass made the call, so the op needs no backward of its own.
    in_backward: bool = False


@dataclass(frozen=True)
class Recorded:
    """A line in a recorder's log: a distinct call, and its file or the reason why it has none."""

    op: str
    signature: str
    # What might send a kernel down another path: each argument's dtype, rank, layout or value.
    traits: tuple[str, ...] = ()
    file: str = ""
    in_backward: bool = False
    obstacle: str = ""


@dataclass(frozen=True)
class ImportNote:
    """A line in a recorder's log: modules of the wheel, or a file that took the place of one."""

    modules: tuple[str, ...]
    impostor: str = ""


@dataclass(frozen=True)
class Hook:
    """What the start-up hook is told: where to log, and the directory of each package."""

    watch: Watch
    directory: str
    largest: int
    packages: dict[str, str]
    records_ops: bool


@dataclass(frozen=True)
class Variation:
    """The one thing that a case changes in a sample: a kind, an argument, and a value for it."""

    kind: Check | Change
    argument: str = ""
    value: str = ""
    # For a sharding rule: the placements of the inputs and of the outputs.
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()


class Request(Generic[T]):
    """Something for a worker to do, whose result is a `T`."""


@dataclass(frozen=True)
class Watch(Request[None]):
    """Track the loading of the files in a manifest, which maps their paths to members."""

    manifest: str
    tracks_ops: bool


@dataclass(frozen=True)
class Import(Request[LoadReport]):
    name: str


@dataclass(frozen=True)
class Load(Request[LoadReport]):
    path: str


@dataclass(frozen=True)
class Exit(Request[None]):
    """End as a program does, with every destructor run. There is no answer."""


@dataclass(frozen=True)
class Fork(Request[None]):
    """Run the later requests in a new fork. If they will trace, the compiler is imported first."""

    will_trace: bool = False


@dataclass(frozen=True)
class ListDevices(Request[Inventory]):
    """Ask torch for its devices. To learn a GPU's free memory is to open a context on it."""

    # The GPUs whose free memory is wanted, by kind or name; or None for all.
    measured: tuple[str, ...] | None = None


@dataclass(frozen=True)
class StartDevice(Request[None]):
    """Open a device, so that the time that this takes counts against no case."""

    device: str


@dataclass(frozen=True)
class ListFunctions(Request[tuple[str, ...]]):
    """Name the functions and classes of the wheel's extension modules that are loaded."""


@dataclass(frozen=True)
class CoreCase(Request[Outcome]):
    """One of `core_cases`, on one of `count` devices, with room for so many `elements`."""

    name: str
    dtype: str
    device: str
    elements: int
    count: int


@dataclass(frozen=True)
class ListOpInfo(Request[tuple[str, ...]]):
    """Name torch's OpInfo entries that take float32."""


@dataclass(frozen=True)
class OpInfoCase(Request[Outcome]):
    name: str
    device: str


@dataclass(frozen=True)
class RecordInner(Request[None]):
    """Run a sample forward and backward, and log the calls that it makes to the wheel's ops."""

    sample: Sample
    directory: str
    largest: int


@dataclass(frozen=True)
class ListOps(Request[tuple[tuple[Op, ...], bool]]):
    """Describe the wheel's ops and `also` these. Says too whether PrivateUse1 has a fallback."""

    also: tuple[str, ...]
    sharding: bool
    # All of aten's too.
    aten: bool = False


@dataclass(frozen=True)
class Guess(Request[Sample]):
    """Search for a call that the op accepts, avoiding those that have crashed."""

    op: str
    device: str
    avoid: tuple[Choice, ...]
    # Guesses that similar ops have accepted. A second search starts from these alone.
    relatives: tuple[Sample, ...] = ()
    is_second: bool = False
    # After this long or so many tries, it makes do with the best so far.
    seconds: float = 0
    tries: int = 0


@dataclass(frozen=True)
class ListVariations(Request[tuple[Variation, ...]]):
    """The cases for a sample on a device; or without a device, its sharding rules."""

    op: str
    sample: Sample
    device: str | None


@dataclass(frozen=True)
class OpCase(Request[Outcome]):
    """One variation of a sample. Without a sample, any guess but those to `avoid`, on meta."""

    op: str
    sample: Sample | None
    device: str
    variation: Variation
    # Its kernel there is one that claims every backend.
    universal: bool
    avoid: tuple[Choice, ...] = ()
    # The most bytes that a size variation may use.
    memory: int = 0

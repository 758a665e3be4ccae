"""The things that Python does which bear on loading."""

import enum
from typing import NamedTuple

from builddoctor.artifacts.model import Member


class Action(enum.Enum):
    """What a step does. Its targets are paths, but for a module of another distribution."""

    IMPORT_EXTENSION = enum.auto()
    IMPORT_OTHER = enum.auto()
    OPEN = enum.auto()
    ADD_DLL_DIRECTORY = enum.auto()
    REMOVE_DLL_DIRECTORY = enum.auto()
    SET_PATH = enum.auto()


class DllSearch(enum.Flag):
    """Where Windows seeks what a step loads. Since Python 3.8, that is not PATH unless asked."""

    ADDED = enum.auto()
    PATH = enum.auto()
    EITHER = ADDED | PATH


# A test whose outcome is not known, and the way that was taken from it.
Branch = tuple[int, int]
# The way through a loop whose items are not all known.
IN_ANY_ORDER = -1


class Step(NamedTuple):
    """One import or call. It acts on one of its `targets`, whose unknown parts are wildcards."""

    action: Action
    targets: tuple[str, ...]
    source: Member
    branches: tuple[Branch, ...] = ()
    # It is in a function that the import does not call, so its place in the order is not known.
    is_latent: bool = False
    search: DllSearch = DllSearch.ADDED

    @property
    def is_in_listing(self) -> bool:
        return any(way == IN_ANY_ORDER for _, way in self.branches)

    def heeds(self, earlier: "Step") -> bool:
        """Whether this load gains from what an earlier step did."""
        needed = {Action.ADD_DLL_DIRECTORY: DllSearch.ADDED, Action.SET_PATH: DllSearch.PATH}
        return earlier.action not in needed or needed[earlier.action] in self.search

    def shares_loop_with(self, other: "Step") -> bool:
        return self.action is other.action is Action.OPEN and any(
            way == IN_ANY_ORDER and (test, way) in other.branches for test, way in self.branches
        )

    def excludes(self, other: "Step") -> bool:
        """Whether the package chooses between the two."""
        ways = dict(self.branches)
        return any(ways.get(test, way) != way for test, way in other.branches)

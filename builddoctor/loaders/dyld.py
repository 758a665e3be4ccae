"""macOS's dyld."""

from collections import deque
from collections.abc import Iterator

from builddoctor.binaries.facts import Binary
from builddoctor.loaders.loader import Image, Loader, Place
from builddoctor.loaders.search_paths import MACHO_PROGRAM, ancestry, below, directories
from builddoctor.loaders.site import File
from builddoctor.model.lazy_regex import lazy
from builddoctor.platforms.systems import APPLE_DIRECTORIES

# What is built with it may repeat neither an LC_RPATH nor a library.
FIRST_STRICT_SDK = (26, 0)
# An LC_RPATH of /usr/lib reaches these, and not whatever else the binary needs.
APPLE_LIBRARY = lazy(
    r"@rpath/(?:lib(?:swift|System|objc|c\+\+|z\.|bz2|iconv|xml2|sqlite3|curl|ncurses)|.*\.framework/)"
)


class Dyld(Loader):
    folds_case = True

    def places(self, image: Image, name: str) -> Iterator[Place]:
        if not name.startswith("@rpath/"):
            yield from self._directories(image, [name])
            return
        for holder in ancestry(image):
            entries = holder.binary.search_path
            yield from below(self._directories(holder, entries), name.removeprefix("@rpath/"))

    def _directories(self, image: Image, entries: tuple[str, ...] | list[str]) -> Iterator[Place]:
        for entry in entries:
            of_program = MACHO_PROGRAM.match(entry) and self.root.binary.executable
            yield from directories(self.site, self.root if of_program else image, [entry])

    def names_of(self, file: File, binary: Binary) -> list[str]:
        name = binary.own_name
        return [name] if name and not name.startswith("@loader_path") else []

    def precedes_search(self, name: str) -> bool:
        return self.system.supplies(name)

    def on_system_path(self, image: Image, name: str) -> bool:
        entries = (entry for holder in ancestry(image) for entry in holder.binary.search_path)
        return bool(APPLE_LIBRARY.match(name)) and any(
            f"{entry}/".startswith(APPLE_DIRECTORIES) for entry in entries
        )

    def schedule(self, pending: deque[Image], added: int) -> None:
        pending.rotate(added)  # all direct dependencies load first; then each is descended

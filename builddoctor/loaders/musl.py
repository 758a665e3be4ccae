"""musl's dynamic linker."""

from collections.abc import Iterator

from builddoctor.binaries.facts import Binary
from builddoctor.loaders.loader import Image, Loader, Place
from builddoctor.loaders.search_paths import ancestry, below, directories
from builddoctor.loaders.site import File
from builddoctor.model.lazy_regex import lazy
from builddoctor.platforms.systems import MUSL_ITSELF

OTHER_TOKEN = lazy(r"\$(?!ORIGIN|\{ORIGIN\})")


def discards(entries: tuple[str, ...]) -> bool:
    """Whether musl drops a whole search path, as it does for one token that it does not know."""
    return any(map(OTHER_TOKEN.search, entries))


class Musl(Loader):
    skips_mismatches = False

    def places(self, image: Image, name: str) -> Iterator[Place]:
        if "/" in name:
            yield Place(name, name if self.site.follows(name) else None)
            return
        for holder in ancestry(image):
            entries = holder.binary.search_path
            if not discards(entries):
                yield from below(directories(self.site, holder, filter(None, entries)), name)

    def names_of(self, file: File, binary: Binary) -> list[str]:
        return []  # only a name that a search has found counts, never a SONAME

    def precedes_search(self, name: str) -> bool:
        return MUSL_ITSELF.match(name) is not None

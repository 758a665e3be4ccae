"""Android's linker."""

from collections.abc import Iterator

from builddoctor.loaders.glibc import Glibc
from builddoctor.loaders.loader import Image, Place
from builddoctor.loaders.search_paths import below, directories

FIRST_WITH_RUNPATH = (24, 0)


class Bionic(Glibc):
    def places(self, image: Image, name: str) -> Iterator[Place]:
        if "/" in name:
            yield from directories(self.site, image, [name])
        elif (self.system.version or FIRST_WITH_RUNPATH) >= FIRST_WITH_RUNPATH:
            # It has never read RPATH, so nothing is inherited.
            yield from below(self._directories(image, image.binary.runpath or ()), name)

"""glibc's ld.so."""

from collections.abc import Iterator

from builddoctor.binaries.facts import Binary
from builddoctor.loaders.loader import Image, Loader, Place
from builddoctor.loaders.search_paths import ancestry, below, directories
from builddoctor.loaders.site import File

# What $LIB stands for depends on the distribution. A library found under any of these counts.
LIB_DIRECTORIES = ("lib64", "lib")


class Glibc(Loader):
    def places(self, image: Image, name: str) -> Iterator[Place]:
        if "/" in name:
            yield from directories(self.site, image, [name])
        elif image.binary.runpath is not None:
            yield from below(self._directories(image, image.binary.runpath), name)
        else:
            for holder in ancestry(image):
                if holder.binary.runpath is None and holder.binary.rpath:
                    yield from below(self._directories(holder, holder.binary.rpath), name)

    def _directories(self, image: Image, entries: tuple[str, ...]) -> Iterator[Place]:
        for entry in entries:
            if "LIB" not in entry and "PLATFORM" not in entry:
                yield from directories(self.site, image, [entry])
                continue
            spellings = dict.fromkeys(self._substituted(entry, lib) for lib in LIB_DIRECTORIES)
            yield from directories(self.site, image, spellings)

    def _substituted(self, entry: str, lib: str) -> str:
        for token, value in (("LIB", lib), ("PLATFORM", self.system.arch)):
            entry = entry.replace(f"${{{token}}}", value).replace(f"${token}", value)
        return entry

    def names_of(self, file: File, binary: Binary) -> list[str]:
        return [binary.own_name] if binary.own_name else []

    def on_system_path(self, image: Image, name: str) -> bool:
        # Python has loaded the C library long before, so NODEFLIB matters only to a program.
        barred = image.binary.no_default_libraries and self.root.binary.executable
        listed = any(entry.startswith(("/lib", "/usr/lib")) for entry in image.binary.search_path)
        return (listed or not barred) and self.system.supplies(name)

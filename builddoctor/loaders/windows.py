"""The Windows loader, with the flags that CPython passes it."""

from collections.abc import Iterator

from builddoctor.binaries.facts import Binary
from builddoctor.loaders.loader import Image, Loader, Place
from builddoctor.loaders.site import File
from builddoctor.platforms.systems import API_SET


class Windows(Loader):
    folds_case = True

    def places(self, image: Image, name: str) -> Iterator[Place]:
        # Dependencies of dependencies are sought beside the entry point too, not beside themselves.
        directory = self.root.file.directory
        yield Place(self.site.show(directory), f"{directory}/{name}")

    def names_of(self, file: File, binary: Binary) -> list[str]:
        return [file.name]

    def key(self, name: str) -> str:
        return name.lower()

    def precedes_search(self, name: str) -> bool:
        return API_SET.fullmatch(name.lower()) is not None

"""The Windows loader, with the flags that CPython passes it."""

from collections.abc import Iterator

from builddoctor.binaries.facts import Binary
from builddoctor.loaders.loader import Image, Loader, Place
from builddoctor.loaders.site import File
from builddoctor.platforms.systems import API_SET

DLL_LOAD_DIR, APPLICATION_DIR, USER_DIRS, DEFAULT_DIRS = 0x100, 0x200, 0x400, 0x1000


def searches(binary: Binary, places: int) -> bool:
    """Whether its imports are sought in any of these places, by its DependentLoadFlags."""
    return not binary.dependent_load_flags or bool(binary.dependent_load_flags & places)


class Windows(Loader):
    folds_case = True

    def places(self, image: Image, name: str) -> Iterator[Place]:
        own = APPLICATION_DIR | DEFAULT_DIRS if self.root.binary.executable else 0
        # Dependencies of dependencies are sought beside the entry point too, not beside themselves.
        if searches(image.binary, DLL_LOAD_DIR | own):
            directory = self.root.file.directory
            yield Place(self.site.show(directory), f"{directory}/{self.file_name(name)}")

    def names_of(self, file: File, binary: Binary) -> list[str]:
        return [file.name]

    def file_name(self, name: str) -> str:
        return name if "." in name else f"{name}.dll"

    def key(self, name: str) -> str:
        return self.file_name(name).lower()

    def precedes_search(self, name: str) -> bool:
        return API_SET.fullmatch(name.lower()) is not None

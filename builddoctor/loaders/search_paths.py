"""Search path entries, as the loaders and the rules about them both read them."""

from collections.abc import Iterable, Iterator

from builddoctor.binaries.facts import Binary, Format
from builddoctor.loaders.loader import Image, Place
from builddoctor.loaders.site import File, Site, relative
from builddoctor.model.lazy_regex import lazy

ELF_ORIGIN = lazy(r"\$ORIGIN(?!\w)|\$\{ORIGIN\}")
MACHO_ORIGIN = lazy(r"@loader_path(?=/|$)")
MACHO_PROGRAM = lazy(r"@executable_path(?=/|$)")


def expand(entry: str, file: File, binary: Binary) -> str | None:
    """The path that an entry stands for, if it is relative to the file that holds it."""
    if binary.format is Format.ELF:
        match = ELF_ORIGIN.match(entry)
    else:
        match = MACHO_ORIGIN.match(entry) or (
            MACHO_PROGRAM.match(entry) if binary.executable else None
        )
    return file.directory + entry[match.end() :] if match else None


def entry_reaching(directory: str, file: File, binary: Binary) -> str:
    """The entry that leads from a file to a directory."""
    origin = "$ORIGIN" if binary.format is Format.ELF else "@loader_path"
    steps = relative(directory, file.directory)
    return origin if steps == "." else f"{origin}/{steps}"


def directories(site: Site, image: Image, entries: Iterable[str]) -> Iterator[Place]:
    """Where each entry leads. One that depends on the user's machine leads nowhere here."""
    for entry in entries:
        if path := expand(entry, image.file, image.binary):
            yield Place(site.show(path), path)
        else:
            yield Place(entry or "the working directory", entry if site.follows(entry) else None)


def below(places: Iterable[Place], name: str) -> Iterator[Place]:
    return (Place(shown, f"{path}/{name}" if path else None) for shown, path in places)


def ancestry(image: Image | None) -> Iterator[Image]:
    """The image, the one that loaded it, and so on."""
    while image:
        yield image
        image = image.parent

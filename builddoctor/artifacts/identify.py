"""Say what a file is, when it is not what its name promises."""

SIGNATURES = (
    (b"version https://git-lfs", "a Git LFS pointer (run `git lfs pull` before building)"),
    (b"<!doctype html", "an HTML page (probably a saved error or login page)"),
    (b"<html", "an HTML page (probably a saved error or login page)"),
    (b"<?xml", "an XML document (probably a storage server's error)"),
    (b'{"', "a JSON document (probably a server's error)"),
    (b"\x1f\x8b", "a gzip file"),
    (b"!<arch>", "a static library"),
    (b"\xed\xab\xee\xdb", "an RPM package"),
)


def describe(head: bytes) -> str | None:
    if not head:
        return "empty (0 bytes)"
    start = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    return next((what for magic, what in SIGNATURES if start.startswith(magic)), None)

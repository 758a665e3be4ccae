"""Which NVIDIA driver came with which CUDA release, and so which code it takes."""

import re

from builddoctor.model.errors import UsageError

CudaVersion = tuple[int, int]
# For each CUDA release: its driver's branch, and the newest PTX that the driver compiles.
RELEASES: dict[CudaVersion, tuple[int, tuple[int, int]]] = {
    (10, 0): (410, (6, 3)),
    (10, 1): (418, (6, 4)),
    (10, 2): (440, (6, 5)),
    **{(11, n): (x, (7, n)) for n, x in enumerate((450, 455, 460, 465, 470, 495, 510, 515, 520))},
    **{(12, n): (x, (8, n)) for n, x in enumerate((525, 530, 535, 545, 550, 555))},
    (12, 6): (560, (8, 5)),
    (12, 7): (565, (8, 6)),
    (12, 8): (570, (8, 7)),
    (12, 9): (575, (8, 8)),
    (13, 0): (580, (9, 0)),
    (13, 1): (590, (9, 1)),
}
NEWEST = max(RELEASES)


def driver_named(name: str) -> CudaVersion:
    """The CUDA release of a driver, from either number in nvidia-smi's heading."""
    match = re.fullmatch(r"(?i)(?:r|cuda ?)?(\d{2,3})(?:\.(\d{1,3}))?(?:\.\d+)?", name.strip())
    first = int(match[1]) if match else 0
    if match and min(RELEASES)[0] <= first < 100:
        return first, int(match[2] or 0)
    if older := [cuda for cuda, (branch, _) in RELEASES.items() if branch <= first]:
        if first >= RELEASES[NEWEST][0] + 5:
            raise UsageError(
                f"driver {name} is too new to be known; give its CUDA version, as 13.2"
            )
        return max(older)
    raise UsageError(f"'{name}' is not a driver version; write 535.104.05, or its CUDA's, as 12.2")


def release_for_ptx(version: tuple[int, int]) -> CudaVersion:
    """The first whose driver compiles it. From 13.0 on, the minor numbers agree."""
    known = (cuda for cuda, (_, ptx) in RELEASES.items() if ptx >= version)
    return min(known, default=(version[0] + 4, version[1]))


def describe_driver(cuda: CudaVersion) -> str:
    name = "CUDA {}.{}".format(*cuda)
    return f"driver {RELEASES[cuda][0]} ({name})" if cuda in RELEASES else f"a driver for {name}"

"""Which GPUs the code in a build of torch can run on."""

from __future__ import annotations

import re


def runs_on(built: list[str], arch: str) -> bool | None:
    """Whether any of torch's GPU code suits a device. None if torch does not say."""
    if not built:
        return None
    if arch.startswith("gfx"):
        exact = arch in [name.partition(":")[0] for name in built]
        return exact or (None if any("generic" in name for name in built) else False)
    device = int(arch[3:])
    for form, number, variant in re.findall(r"(sm|compute)_(\d+)([af]?)", " ".join(built)):
        same_family = int(number) // 10 == device // 10
        portable = form == "compute" and not variant
        if int(number) == device or (
            int(number) < device and variant != "a" and (same_family or portable)
        ):
            return True
    return False

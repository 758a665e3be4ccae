"""The `[tool.builddoctor]` table that holds later releases to a good one."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from builddoctor.artifacts.contents import WheelContents
from builddoctor.engine.requests import applies
from builddoctor.model.findings import Report
from builddoctor.platforms.gpus import code_named, gpus_served_by

WIDTH = 100
SO_OR_PYD = "[sy][od]"


def draft(wheels: list[WheelContents], report: Report) -> Iterator[str]:
    """Its lines. The release that it is drawn from meets all of it."""
    yield "[tool.builddoctor]"
    yield from _array("gpu-archs", _gpus(report))
    yield ""
    yield "[tool.builddoctor.expect]"
    tags = (x.artifact.tags for x in wheels)
    yield from _array("tags", sorted({min(item.expanded) for item in tags if item}))
    suffixes = {x.modules[name].rpartition(".")[2] for x in wheels for name in x.extensions}
    suffix = suffixes.pop() if len(suffixes) == 1 else SO_OR_PYD
    yield from _array("files", sorted(set.intersection(*(_files(x, suffix) for x in wheels))))
    ops = [{op.partition(".")[0] for op in run.ops} for run in report.smoke if not run.emulator]
    yield from _array("ops", sorted(set.intersection(*ops)) if ops else [])
    yield '# forbidden-libraries = ["libpython*"]'
    yield '# forbidden-symbols = ["__asan_*"]'


def _files(wheel: WheelContents, suffix: str) -> set[str]:
    """Its native files, its top-level packages, and each folder and kind of data."""
    found = {f"{name.replace('.', '/')}.*{suffix}" for name in wheel.extensions}
    tops = (name for name in wheel.modules.keys() - wheel.extensions if "." not in name)
    found |= {_literal(wheel.modules[name]) for name in tops}
    # Linux has libx.so.1 where Windows has x.dll.
    for folder, _, name in (path.rpartition("/") for path in wheel.libraries):
        bare = _literal(re.sub(r"^lib|[-.].*", "", name)) + "[-.]*" * ("." in name)
        found.add(f"{_literal(folder)}/*{bare}".lstrip("/"))
    for path in map(PurePosixPath, wheel.data_files.values()):
        folder = _literal("/".join(path.parent.parts[:2]))
        is_loose = len(path.parts) < 3
        found.add(
            f"{folder}/*{_literal(path.suffix) * is_loose}" if folder else _literal(path.name)
        )
    return {glob for glob in found if not re.search(r"\.data/|\.libs/|\.dylibs/|\d\.\d", glob)}


def _literal(path: str) -> str:
    return re.sub(r"[*?[]", r"[\g<0>]", path)


def _gpus(report: Report) -> list[str]:
    """Those for which every GPU binary has machine code, if no wheel is for the CPU alone."""
    every = [set(archs) for item in report.artifacts for archs in item.gpu_code.values()]
    every = [archs for archs in every if archs != {"metal"}]
    common = set.intersection(*every) if every else set()
    codes = (code_named(name) for name in sorted(common, key=lambda name: (len(name), name)))
    gpus = [
        gpu
        for x in codes
        if x.kind != "ptx" and not x.is_unreadable
        for gpu in gpus_served_by(x)[:1]
    ]
    lacking = [item for item in report.artifacts if item.binaries and not item.gpu_code]
    wanted = (x.name for x in gpus if not any(applies(x.device, item) for item in lacking))
    return list(dict.fromkeys(wanted))


def _array(key: str, values: Iterable[str]) -> Iterator[str]:
    # A JSON string is a TOML string.
    items = [json.dumps(value, ensure_ascii=False) for value in values]
    if len(line := f"{key} = [{', '.join(items)}]") > WIDTH:
        yield from (f"{key} = [", *(f"  {item}," for item in items), "]")
    elif items:
        yield line

"""The artifacts of a report as a table: a row for each platform, and a column for each Python."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from builddoctor.model.english import count, leaf, listing
from builddoctor.model.findings import ArtifactSummary, Report, SmokeResult
from builddoctor.reports import sections
from builddoctor.reports.sections import Cell, Section

LEGACY_PLATFORMS = ("manylinux1_", "manylinux2010_", "manylinux2014_")


class Slot(NamedTuple):
    row: str
    column: str


class Overview:
    def __init__(self, report: Report) -> None:
        self._report = report
        releases = {f"{x.project} {x.version}" for x in report.artifacts if x.version}
        self._title = releases.pop() if len(releases) == 1 else ""
        slots = {x.path: _slot(x, has_title=bool(self._title)) for x in report.artifacts}
        taken = Counter(slots.values())
        self._slots = {x: at if taken[at] == 1 else Slot(x, at.column) for x, at in slots.items()}

    def table(self) -> list[list[Cell]]:
        """A heading, then the rows. A cell says how far its wheel was tried, and with what end."""
        every = (x for x in sections.by_artifact(self._report) if x.summary)
        cells = {self._slots[section.label]: self._cell(section) for section in every}
        columns = sorted({slot.column for slot in cells}, key=_by_version)
        rows = [
            [Cell(row), *(cells.get(Slot(row, column), Cell("")) for column in columns)]
            for row in sorted({slot.row for slot in cells})
        ]
        return sections.table([self._title, *columns], rows)

    def _cell(self, section: Section) -> Cell:
        with_kernels = [x for x in section.smoke if x.ops or x.passed_in_torch]
        if any(map(self._report.fails, section.findings)):
            devices = _devices([x for x in with_kernels if x.failed])
            return Cell(f"FAILED on {devices}" if devices else "FAILED", "failed")
        proven = _devices([x for x in with_kernels if x.is_proven and x.device != "meta"])
        if any(item.required for item in section.unchecked):
            return Cell("incomplete" + f"; proven on {proven}" * bool(proven), "incomplete")
        if proven:
            return Cell(f"proven on {proven}", "passed")
        if section.smoke:
            return Cell("emulated" if all(x.emulator for x in section.smoke) else "run", "passed")
        return Cell("inspected" if sections.was_inspected(self._report) else "not run")

    def name(self, labels: Collection[str], most: int) -> str:
        """Some of its artifacts, by their rows or columns; nothing if there is no other."""
        slots = {self._slots[label] for label in labels if label in self._slots}
        if not slots:
            return listing(dict.fromkeys(labels))
        if len(slots) == len(self._slots):
            return f"all {sections.counted(self._report)}" if len(slots) > 1 else ""
        if len(slots) == 1:
            label = next(iter(labels))
            return leaf(label) if label.endswith(".whl") and label not in slots.pop() else label
        others = set(self._slots.values()) - slots
        columns = sorted({slot.column for slot in slots}, key=_by_version)
        names = []
        for row in sorted({slot.row for slot in slots}):
            some = " ".join(column for column in columns if Slot(row, column) in slots)
            names.append(f"{row} ({some})" if any(x.row == row for x in others) else row)
        if len(columns) < len(names) and not any(x.column in columns for x in others):
            names = columns
        return f"{count(len(slots), sections.noun(self._report))}: {listing(names, most)}"


def _slot(summary: ArtifactSummary, *, has_title: bool) -> Slot:
    parts = leaf(summary.path).removesuffix(".whl").split("-")
    if summary.kind != "wheel" or len(parts) < 5:
        return Slot(summary.path, summary.kind)
    python, abi, platforms = parts[-3:]
    platform = min(platforms.split("."), key=lambda tag: (tag.startswith(LEGACY_PLATFORMS), tag))
    column = abi if abi.startswith(python) else python + f"-{abi}" * abi.startswith("abi")
    return Slot(platform if has_title else f"{parts[0]} {parts[1]} {platform}", column)


def _by_version(column: str) -> tuple[str, int, str]:
    return column[:2], sum(map(str.isdigit, column.partition("-")[0])), column


def _devices(results: list[SmokeResult]) -> str:
    return ", ".join(dict.fromkeys(sections.device_type(result) for result in results))

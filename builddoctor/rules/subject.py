"""What every check is given."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from builddoctor.analysis.exports.libraries import Exporters
from builddoctor.analysis.exports.survey import Survey
from builddoctor.analysis.headers.tree import SourceTree
from builddoctor.analysis.loading.simulation import Simulation
from builddoctor.analysis.symbols.binding import Bindings
from builddoctor.analysis.symbols.torch_range import TorchRange
from builddoctor.artifacts.model import Artifact, Kind
from builddoctor.artifacts.scanner import Scanner
from builddoctor.loaders.site import Site
from builddoctor.model import limits, required
from builddoctor.model.english import listing
from builddoctor.model.options import Options
from builddoctor.model.unchecked import Omission, Omitted, Unchecked
from builddoctor.platforms.targets import Target, target_named, targets_of

MOST_DETAILED, MOST_NAMED = 3, 10
Steps = tuple[Callable[["Subject"], object], ...]


@dataclass(eq=False)
class Subject:
    """One scanned artifact, what is installed beside it, and its analyses, made on first use."""

    artifact: Artifact
    companions: list[Artifact]
    options: Options
    selected: frozenset[str]
    scanner: Scanner
    # Shows a line of progress on a terminal.
    progress: Callable[[str], None]
    # For `diff`: the release before this one.
    previous: Subject | None = None
    # The members that a run has loaded or started, with all their symbols bound.
    loaded_in_run: set[str] = field(default_factory=set)

    @cached_property
    def loading(self) -> Simulation:
        return Simulation(Site(self.artifact, self.companions, self.scanner), self.options.external)

    @cached_property
    def bindings(self) -> Bindings:
        return Bindings(self.loading)

    @cached_property
    def torch(self) -> TorchRange:
        return TorchRange(self.loading, self.bindings)

    @cached_property
    def tree(self) -> SourceTree:
        return SourceTree(self.artifact, self.companions, self.options.include_dirs)

    @cached_property
    def reads_headers_fully(self) -> bool:
        """Whether to follow names across files. A plain `check` must stay quicker than unzip."""
        options, artifact = self.options, self.artifact
        is_asked = options.family or options.select or options.enable or options.targets
        if is_asked or options.deep or options.strict or artifact.kind is not Kind.WHEEL:
            return True
        whole = sum(member.storage.size for member in artifact.members.values())
        return self.tree.own_bytes <= max(limits.FOLLOWED_BYTES, whole * limits.FOLLOWED_SHARE)

    @cached_property
    def survey(self) -> Survey:
        finds_undefined = "export-not-defined" in self.selected
        return Survey(
            self.tree,
            self.scanner,
            finds_undefined=finds_undefined,
            only_streams=not self.reads_headers_fully,
        )

    @cached_property
    def libraries(self) -> Exporters:
        return Exporters(self.survey)

    @property
    def asked_targets(self) -> list[Target]:
        return list(dict.fromkeys(map(target_named, self.options.targets)))

    @property
    def promised_targets(self) -> list[Target]:
        """Those on which a fault in a header is an error: each `--target`, and the wheel's own."""
        own = targets_of(self.artifact.tags.platforms if self.artifact.tags else ())
        return list(dict.fromkeys([*self.asked_targets, *own]))

    def unchecked(self, kind: Omitted, names: Iterable[str], what: str, reason: str) -> Unchecked:
        """A line for the report. `names` are the files, rules or device that `what` describes."""
        subject = ", ".join(dict.fromkeys(names))
        return required.unchecked(self.options, self.artifact.label, kind, subject, what, reason)

    def unchecked_lines(self, omissions: Iterable[Omission]) -> Iterator[Unchecked]:
        """One line for each kind and reason; for devices, which `merge` settles, one each."""
        lines: defaultdict[tuple[Omitted, str, str], dict[str, Omission]] = defaultdict(dict)
        for item in omissions:
            device = item.subject if item.kind is Omitted.DEVICE else ""
            lines[item.kind, item.reason, device].setdefault(item.what or item.subject, item)
        for (kind, reason, _), items in lines.items():
            has_room = len(items) <= MOST_DETAILED
            told = (f"{x} ({i.detail})" if i.detail and has_room else x for x, i in items.items())
            what = listing(told, MOST_NAMED) or "everything"
            yield self.unchecked(kind, (item.subject for item in items.values()), what, reason)


# The steps that set the workers reading for the export rules.
SURVEY: Steps = (lambda subject: subject.survey, lambda subject: subject.survey.start_parsing())

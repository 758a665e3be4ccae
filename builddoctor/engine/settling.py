"""Join what a run saw of an artifact to what inspection saw, so that each cause is told once."""

from collections.abc import Iterator
from dataclasses import replace
from posixpath import basename

from builddoctor.loaders.loader import Status
from builddoctor.model.findings import Finding
from builddoctor.model.unchecked import Omitted, Unchecked
from builddoctor.rules.catalogue import Outcome, all_rules
from builddoctor.rules.subject import Subject

LEFT_OPEN = (Omitted.DEPENDENCY, Omitted.DRIVER, Omitted.EXTERNAL)
# Marks a finding of inspection that a run has seen too.
CONFIRMED = "confirmed_by"


def without_repeats(outcomes: list[Outcome]) -> list[Outcome]:
    """A run's failure to load confirms the finding that names the same library or symbol."""
    kept = list(outcomes)
    for seen in (x for x in outcomes if isinstance(x, Finding) and _is_of_a_run(x)):
        for index, item in enumerate(kept):
            if isinstance(item, Finding) and not _is_of_a_run(item) and _explains(item, seen):
                # The graver one stays, so that an ignore entry or a baseline for it still holds.
                if item.severity.rank >= seen.severity.rank:
                    kept[index] = _confirmed(item, seen)
                    kept.remove(seen)
                elif len(item.items) == 1:
                    del kept[index]
                break
    return kept


def _is_of_a_run(finding: Finding) -> bool:
    return all_rules()[finding.rule].executes_code


def _explains(predicted: Finding, seen: Finding) -> bool:
    details = predicted.details
    if absent := seen.details.get("absent_module"):
        return any(f"{absent}.".startswith(f"{name}.") for name in details.get("modules", ()))
    names = {*map(basename, details.get("libraries", ())), *details.get("mangled", ())}
    is_about_loading = (
        "searched" in details or "mangled" in details or predicted.rule == "links-libpython"
    )
    return is_about_loading and (seen.details.get("library") or seen.details.get("symbol")) in names


def _confirmed(predicted: Finding, seen: Finding) -> Finding:
    if CONFIRMED in predicted.details:
        return predicted
    return replace(
        predicted,
        message=f"{predicted.message}. In a run, {seen.message}",
        details={
            **predicted.details,
            CONFIRMED: seen.rule,
            "reproducer": seen.details["reproducer"],
        },
    )


def settled_by_run(subject: Subject, outcomes: list[Outcome]) -> Iterator[Unchecked]:
    """The lines for libraries and symbols, if every file that needs any of them has loaded."""
    lines = [x for x in outcomes if isinstance(x, Unchecked) and x.kind in LEFT_OPEN]
    if not (lines and subject.loaded_in_run):
        return
    loaded, open_ = subject.loading, (Status.UNCHECKED, Status.EXTERNAL)
    links = [(x, e) for x, e in loaded.links if e.status in open_]
    failed = {basename(e.need.name) for x, e in links if x.member.name not in subject.loaded_in_run}
    libraries = {basename(edge.need.name) for _, edge in links}
    users = {item.entry.member.name for item in subject.bindings.unbound}
    for line in lines:
        names = set(line.subject.split(", "))
        # A name that is no library's stands for symbols of the whole process.
        is_whole = names <= libraries or users <= subject.loaded_in_run
        if is_whole and names.isdisjoint(failed) and not names & subject.artifact.members.keys():
            yield line

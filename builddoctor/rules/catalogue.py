"""How rules and checks are declared, found and selected."""

import functools
import importlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from builddoctor.artifacts.contents import WheelContents
from builddoctor.model.english import nearest
from builddoctor.model.errors import UsageError
from builddoctor.model.findings import Finding, Severity, SmokeResult
from builddoctor.model.location import Location
from builddoctor.model.options import Options
from builddoctor.model.unchecked import Unchecked
from builddoctor.platforms.file_patterns import without_versions
from builddoctor.platforms.tags import Tags
from builddoctor.rules.fingerprints import fingerprint
from builddoctor.rules.subject import Steps, Subject

# Every command runs these: a damaged wheel must not pass because another family was asked for.
ALWAYS = {"wheel", "configuration"}

Outcome = Finding | Unchecked | SmokeResult
CheckFunction = Callable[[Subject], Iterable[Outcome]]


@dataclass(frozen=True, kw_only=True)
class Rule:
    """A kind of fault, with its manual entry. `explanation` says when `severity` is another."""

    name: str
    families: tuple[str, ...]
    severity: Severity
    summary: str
    explanation: str
    example: str
    cure: str
    opt_in: bool = False
    # Its errors are warnings in an `any` wheel, whose binaries are not promised to every system.
    needs_platform: bool = False

    @property
    def always_runs(self) -> bool:
        return not ALWAYS.isdisjoint(self.families)

    @property
    def executes_code(self) -> bool:
        return "smoke" in self.families

    def finding(
        self,
        subject: Subject | WheelContents,
        message: str,
        places: Iterable[str | Location],
        *,
        key: str = "",
        severity: Severity | None = None,
        fix: str | None = None,
        details: Mapping[str, Any] | None = None,
        items: Iterable[str] = (),
        exact_items: Iterable[str] = (),
    ) -> Finding:
        """A finding of this rule. `key` tells its cause from the others, in every release.

        A baseline compares `items` without their version numbers, and `exact_items` as they are.
        """
        severity = severity or self.severity
        if self.needs_platform and subject.artifact.is_pure and severity is Severity.ERROR:
            severity = Severity.WARNING
        locations = {Location(place) if isinstance(place, str) else place for place in places}
        return Finding(
            rule=self.name,
            severity=severity,
            artifact=subject.artifact.label,
            message=message,
            fix=fix or self.cure,
            locations=tuple(sorted(locations, key=lambda at: (at.path, at.line or 0))),
            details=details or {},
            fingerprint=fingerprint(self.name, subject.artifact.project, key),
            items=tuple(sorted({*map(without_versions, items), *exact_items})),
        )


class Check(NamedTuple):
    """A function that looks for the faults of one or more rules."""

    rules: tuple[Rule, ...]
    run: CheckFunction
    # They set workers going: one before the header rules, one after. The check itself runs last.
    steps: Steps = ()


class Release(NamedTuple):
    """The wheels of one call, once each has been judged, and the tags of the release before."""

    wheels: list[WheelContents]
    runs: list[SmokeResult]
    options: Options
    previous: list[Tags]


ReleaseCheck = Callable[[Release], Iterable[Outcome]]
_RELEASE_CHECKS: list[tuple[Rule, ReleaseCheck]] = []
_RULES: dict[str, Rule] = {}
_CHECKS: list[Check] = []


def declare(*rules: Rule) -> None:
    _RULES.update((rule.name, rule) for rule in rules)


def checks(*rules: Rule, steps: Steps = ()) -> Callable[[CheckFunction], CheckFunction]:
    """Register a function. It runs when any of `rules` is selected."""

    def register(function: CheckFunction) -> CheckFunction:
        declare(*rules)
        _CHECKS.append(Check(rules, function, steps))
        return function

    return register


def checks_release(rule: Rule) -> Callable[[ReleaseCheck], ReleaseCheck]:
    """Register a function that compares the wheels of one call."""

    def register(function: ReleaseCheck) -> ReleaseCheck:
        declare(rule)
        _RELEASE_CHECKS.append((rule, function))
        return function

    return register


def release_checks(selected: frozenset[str]) -> list[ReleaseCheck]:
    return [function for rule, function in _RELEASE_CHECKS if rule.name in selected]


@functools.cache
def all_rules() -> Mapping[str, Rule]:
    """Every module in a family's folder is imported. A folder below that is left to its check."""
    for path in sorted(Path(__file__).parent.glob("*/[!_]*.py")):
        importlib.import_module(f"{__package__}.{path.parent.name}.{path.stem}")
    return dict(sorted(_RULES.items()))


def all_checks() -> list[Check]:
    """The static checks, then those that execute the artifact."""
    all_rules()
    return sorted(_CHECKS, key=lambda x: (x.rules[0].executes_code, bool(x.steps), x.rules[0].name))


def rule_named(name: str) -> Rule:
    if name not in all_rules():
        raise UsageError(f"there is no rule '{name}'{nearest(name, all_rules())}")
    return all_rules()[name]


def selected_rules(options: Options) -> frozenset[str]:
    named = [*options.select, *options.enable, *options.ignore, *options.severities]
    for name in named + [entry.rule for entry in options.ignores if not entry.check]:
        rule_named(name)
    return frozenset(
        rule.name
        for rule in all_rules().values()
        if (rule.name in options.select if options.select else not rule.opt_in)
        or rule.name in options.enable
        if options.family in (None, *rule.families) or rule.always_runs
        if options.family == "diff" or "diff" not in rule.families
        if rule.name not in options.ignore
    )

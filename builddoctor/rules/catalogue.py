"""How rules and checks are declared, found and selected."""

from __future__ import annotations

import functools
import hashlib
import importlib
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import builddoctor.rules
from builddoctor.model.english import nearest
from builddoctor.model.errors import UsageError
from builddoctor.model.findings import Finding, Location, Severity, SmokeResult, Unchecked
from builddoctor.model.options import Options
from builddoctor.platforms.file_patterns import without_versions

if TYPE_CHECKING:
    from builddoctor.rules.subject import Subject

# Every command runs these: a damaged wheel must not pass because another family was asked for.
ALWAYS = {"wheel", "configuration"}

Outcome = Finding | Unchecked | SmokeResult
CheckFunction = Callable[["Subject"], Iterable[Outcome]]


def fingerprint(rule: str, project: str, key: str) -> str:
    identity = "\0".join((rule, project, without_versions(key)))
    return hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:32]


@dataclass(frozen=True, kw_only=True)
class Rule:
    """`severity` is the usual one; `explanation` says when a finding gets another."""

    name: str
    families: tuple[str, ...]
    severity: Severity
    summary: str
    explanation: str
    example: str
    cure: str
    opt_in: bool = False

    @property
    def always_runs(self) -> bool:
        return not ALWAYS.isdisjoint(self.families)

    def finding(
        self,
        subject: Subject,
        message: str,
        places: Iterable[str | Location],
        *,
        key: str = "",
        severity: Severity | None = None,
        fix: str | None = None,
        details: Mapping[str, Any] | None = None,
    ) -> Finding:
        """`key` tells this cause from the rule's others, in this release and the next."""
        locations = {Location(place) if isinstance(place, str) else place for place in places}
        return Finding(
            rule=self.name,
            severity=severity or self.severity,
            artifact=subject.artifact.label,
            message=message,
            fix=fix or self.cure,
            locations=tuple(sorted(locations, key=lambda at: (at.path, at.line or 0))),
            details=details or {},
            fingerprint=fingerprint(self.name, subject.artifact.project, key),
        )


class Check(NamedTuple):
    """A function that looks for the faults of one or more rules."""

    rules: tuple[Rule, ...]
    run: CheckFunction
    sources_only: bool

    @property
    def executes_code(self) -> bool:
        return any("smoke" in rule.families for rule in self.rules)


_CHECKS: list[Check] = []


def checks(*rules: Rule, sources_only: bool = False) -> Callable[[CheckFunction], CheckFunction]:
    """Register a function. It runs when any of `rules` is selected.

    One that looks at C and C++ sources only may run while binaries are still being scanned.
    """

    def register(function: CheckFunction) -> CheckFunction:
        _CHECKS.append(Check(rules, function, sources_only))
        return function

    return register


@functools.cache
def all_checks() -> tuple[Check, ...]:
    """The static checks, then those that execute the artifact."""
    for module in pkgutil.walk_packages(builddoctor.rules.__path__, "builddoctor.rules."):
        importlib.import_module(module.name)
    return tuple(sorted(_CHECKS, key=lambda check: (check.executes_code, check.rules[0].name)))


@functools.cache
def all_rules() -> Mapping[str, Rule]:
    rules = {rule.name: rule for check in all_checks() for rule in check.rules}
    return dict(sorted(rules.items()))


def rule_named(name: str) -> Rule:
    if name not in all_rules():
        raise UsageError(f"there is no rule '{name}'{nearest(name, all_rules())}")
    return all_rules()[name]


def selected_rules(options: Options) -> frozenset[str]:
    named = [*options.select, *options.enable, *options.ignore, *options.severities]
    for name in named + [entry.rule for entry in options.ignores]:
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

"""The simulated loading of an artifact, which many rules share."""

from __future__ import annotations

from builddoctor.analysis.loading.simulation import Simulation
from builddoctor.model.findings import Severity
from builddoctor.rules.subject import Subject


def simulate(subject: Subject) -> Simulation:
    options = subject.options
    return Simulation(subject.artifact, subject.companions, options.external, subject.workers)


def simulation(subject: Subject) -> Simulation:
    return subject.shared(simulate)


def if_promised(subject: Subject, severity: Severity) -> Severity:
    """An `any` wheel may carry binaries for some systems without promising them to all."""
    tags = subject.artifact.tags
    return Severity.WARNING if tags and tags.pure and severity is Severity.ERROR else severity


def worst(*severities: Severity) -> Severity:
    return max(severities, key=lambda severity: severity.rank)

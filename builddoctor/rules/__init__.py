"""Observations to findings: one folder a family. A rule's module needs only these names."""

from builddoctor.model.findings import Finding, Severity, error_if
from builddoctor.rules.catalogue import Rule, checks
from builddoctor.rules.sightings import Group, Sightings
from builddoctor.rules.subject import Subject

__all__ = ["Finding", "Group", "Rule", "Severity", "Sightings", "Subject", "checks", "error_if"]

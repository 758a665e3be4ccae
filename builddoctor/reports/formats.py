"""The formats by name. Each is imported when it is used."""

import importlib

from builddoctor.model.findings import Report

# Each format's module, and the suffixes of the files that are written in it.
FORMATS = {
    "text": ("text", ".txt"),
    "json": ("json_report", ".json"),
    "sarif": ("sarif", ".sarif"),
    "junit": ("junit", ".xml"),
    "github": ("github",),
    "markdown": ("markdown", ".md"),
    "html": ("html_page", ".html", ".htm"),
}
MODULES = {name: row[0] for name, row in FORMATS.items()}
BY_SUFFIX = {suffix: name for name, row in FORMATS.items() for suffix in row[1:]}


def render(report: Report, format_name: str) -> str:
    """The report as `text`, `json`, `sarif`, `junit`, `github`, `markdown` or `html`."""
    if format_name not in MODULES:
        raise ValueError(f"unknown format {format_name!r}; choose from {', '.join(MODULES)}")
    module = importlib.import_module(f"builddoctor.reports.{MODULES[format_name]}")
    return str(module.render(report))

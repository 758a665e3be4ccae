"""The formats by name. Each is imported when it is used."""

import importlib

from builddoctor.model.findings import Report

MODULES = {
    "text": "text",
    "json": "json_report",
    "sarif": "sarif",
    "junit": "junit",
    "github": "github",
    "markdown": "markdown",
    "html": "html_page",
}
BY_SUFFIX = {
    ".txt": "text",
    ".json": "json",
    ".sarif": "sarif",
    ".xml": "junit",
    ".md": "markdown",
    ".html": "html",
    ".htm": "html",
}


def render(report: Report, format_name: str) -> str:
    """The report as `text`, `json`, `sarif`, `junit`, `github`, `markdown` or `html`."""
    if format_name not in MODULES:
        raise ValueError(f"unknown format {format_name!r}; choose from {', '.join(MODULES)}")
    module = importlib.import_module(f"builddoctor.reports.{MODULES[format_name]}")
    return str(module.render(report))

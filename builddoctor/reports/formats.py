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


def render(report: Report, format_name: str, *, verbose: bool = False) -> str:
    """The report as `text`, `json`, `sarif`, `junit`, `github`, `markdown` or `html`.

    Text and Markdown fold notes, long lists and each wheel's particulars, unless `verbose`.
    """
    if format_name not in MODULES:
        raise ValueError(f"unknown format {format_name!r}; choose from {', '.join(MODULES)}")
    module = importlib.import_module(f"builddoctor.reports.{MODULES[format_name]}")
    is_folded = format_name in ("text", "markdown")
    return str(module.render(report, verbose=verbose) if is_folded else module.render(report))

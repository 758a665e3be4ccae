"""Render a report. Nothing here knows of binaries."""

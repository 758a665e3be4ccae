"""The part of the worker that needs torch."""

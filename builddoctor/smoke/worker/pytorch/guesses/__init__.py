"""Invent arguments from a schema, and search for some that the op accepts."""

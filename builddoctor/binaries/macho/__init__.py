"""Mach-O files to facts, and the edits that `fix` makes to them."""

"""Detection of code that takes `long` for a 64-bit integer."""

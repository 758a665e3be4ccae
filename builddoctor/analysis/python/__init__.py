"""What a package's Python imports and loads, and in which order, read without running it."""

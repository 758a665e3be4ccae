"""What a package's Python does before its binaries load, read without running it."""

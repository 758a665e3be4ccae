"""Rules about the archive, its metadata and whether its binaries are whole."""

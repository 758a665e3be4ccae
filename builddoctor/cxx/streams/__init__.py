"""Detection of broken `operator<<` definitions."""

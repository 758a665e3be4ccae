"""Rules about what a release changes."""

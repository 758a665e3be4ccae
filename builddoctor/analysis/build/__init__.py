"""The targets that a source tree builds, from its build files."""

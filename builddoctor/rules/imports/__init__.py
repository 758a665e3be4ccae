"""What a package's Python imports."""

"""A wheel, an sdist, a directory or a file as one tree of members with their facts."""

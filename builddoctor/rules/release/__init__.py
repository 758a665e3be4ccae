"""The release as a whole: its wheels against each other, and against what is expected."""

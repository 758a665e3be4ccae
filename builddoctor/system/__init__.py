"""The host's services: worker processes, other programs and atomic files."""

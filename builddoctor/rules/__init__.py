"""Facts to findings. Every module here is imported, and declares its rules beside their code."""

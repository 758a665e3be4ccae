"""The stages of a smoke run, one module each."""

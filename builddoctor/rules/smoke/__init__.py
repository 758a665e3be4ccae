"""Rules about what a smoke run observed."""

"""The interpreter under test, and the throw-away environment made from it."""

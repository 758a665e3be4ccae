"""From a smoke run's observations to findings."""

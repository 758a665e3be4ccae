"""Install a wheel into a throw-away environment and run it, in processes that may die."""

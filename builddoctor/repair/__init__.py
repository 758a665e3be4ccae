"""Write a copy of a wheel with its mechanical faults cured."""

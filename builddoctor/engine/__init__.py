"""Open the inputs, run the selected rules, and make one report of their results."""

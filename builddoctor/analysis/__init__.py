"""Who uses what in an artifact, and what resolves. It observes, and `rules/` judges."""

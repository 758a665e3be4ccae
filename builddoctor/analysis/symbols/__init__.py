"""Which imports resolve, and why the others do not."""

"""Each real loader's search, run over an artifact as it would be installed."""

"""Each entry point of an artifact, loaded by the model of its loader."""

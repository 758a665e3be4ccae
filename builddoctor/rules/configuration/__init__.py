"""Rules about the configuration."""

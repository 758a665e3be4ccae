"""The GPU code that is embedded in a host binary."""

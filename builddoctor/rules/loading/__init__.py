"""Rules about search paths and the libraries that they must find."""

"""Sources of real calls to a wheel's ops."""

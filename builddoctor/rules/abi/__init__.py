"""Rules about what a wheel's tags and GPU targets promise."""

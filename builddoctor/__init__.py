"""The gate that native Python wheels pass before release."""

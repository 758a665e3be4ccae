"""What a tag promises, and what is known of systems, GPUs and library providers."""

"""From draws of the sampled variables to a complete ArviZ result."""

"""Samplers for what is left once the conjugate variables are gone. None compiles anything."""

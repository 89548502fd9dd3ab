"""Decide what to integrate out, check it against PyMC, and choose a sampler for the rest."""

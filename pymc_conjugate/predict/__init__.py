"""Posterior predictive draws: what PyMC decides, new groups, and the draws themselves."""

"""Sparse least squares for many settings of a few parameters at once. Draws are the last axis."""

"""Gaussian latents as a least-squares problem, and its solvers."""

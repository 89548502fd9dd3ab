"""Interpret expressions as functions of the latents: as products of powers, or as affine maps."""

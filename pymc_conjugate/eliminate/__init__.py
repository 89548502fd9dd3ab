"""Integrate latents out: each elimination gives a marginal density and a conditional to draw from."""

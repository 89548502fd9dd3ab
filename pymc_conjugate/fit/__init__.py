"""Carry out a plan, under the keywords of `pm.sample`."""

"""Compare this library's draws with those of NUTS."""

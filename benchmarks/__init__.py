"""Benchmarks. Run them with `./run benchmarks`."""

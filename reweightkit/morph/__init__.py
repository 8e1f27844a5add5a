"""Morphing: each value goes to the target's value at the same conditional quantile."""

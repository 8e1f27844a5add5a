"""Closure, the comparison on held-out events, and guards on the use of weights."""

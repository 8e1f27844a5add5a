"""Weighted statistics and event keys."""

MAX_REPLICAS = 1000

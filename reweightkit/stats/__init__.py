"""Weighted statistics and event keys."""

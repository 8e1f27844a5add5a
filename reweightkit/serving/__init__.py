"""Samples through models into outputs."""

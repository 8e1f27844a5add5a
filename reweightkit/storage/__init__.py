"""Paths, XRootD, and files that appear whole."""

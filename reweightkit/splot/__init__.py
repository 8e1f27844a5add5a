"""Fits of a discriminating variable, and the weights that follow from them."""

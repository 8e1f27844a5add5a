"""Yields, efficiencies, means and histograms, with their uncertainties."""

"""ROOT files: trees in, friends and copies out, and histograms."""

"""A source and a sink for each file format."""

"""A sample: its parts, their friends, and chunks of named columns."""

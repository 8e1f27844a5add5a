"""The YAML loader and the typed jobs."""

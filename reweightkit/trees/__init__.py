"""The boosting engine."""

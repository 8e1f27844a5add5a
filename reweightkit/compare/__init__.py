"""Two-sample tests for weighted events."""

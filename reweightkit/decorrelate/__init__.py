"""Scores whose cuts leave a control variable's shape alone."""

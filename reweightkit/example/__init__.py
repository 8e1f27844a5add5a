"""The worked analyses that `init` writes. This one measures a ratio of branching fractions."""

"""From samples to fitted folds, categories and replicas."""

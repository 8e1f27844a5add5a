"""The model file, and folds, categories and replicas around any predictor."""

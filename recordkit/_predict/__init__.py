"""From raw rows to features, and from a model's outputs to predictions."""

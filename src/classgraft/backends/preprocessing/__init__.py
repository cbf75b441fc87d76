"""From images and texts to a model's input arrays."""

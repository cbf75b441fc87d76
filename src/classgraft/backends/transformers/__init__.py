"""transformers and sentence-transformers models."""

"""Add classes to a trained classifier from words alone."""

"""SetFit models."""

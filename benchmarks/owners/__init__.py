"""Models that are fine-tuned here as an owner would, and then extended end to end."""

"""Rebuild the paper's tables and figures: `python -m benchmarks.paper DATA`."""

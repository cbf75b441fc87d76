"""Fits the constants of the default method."""

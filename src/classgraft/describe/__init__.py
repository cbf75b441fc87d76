"""Filling a class table with the help of a language model."""

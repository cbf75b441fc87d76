"""Rows for a detector, whose head scores many positions of an image, each with a box."""

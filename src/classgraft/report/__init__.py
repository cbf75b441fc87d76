"""Chooses the inputs that a report shows, and writes it as one HTML file."""

"""What a classifier knows about its classes and inputs, and every edit to that."""

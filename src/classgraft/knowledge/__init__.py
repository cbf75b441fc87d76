"""What is known about classes, and its way from words or attributes to vectors."""

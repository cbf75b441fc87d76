"""How accurate the default method is. docs/accuracy.md holds the results."""

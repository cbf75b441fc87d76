"""A local page on which to add a class, mark its matches and save the result."""

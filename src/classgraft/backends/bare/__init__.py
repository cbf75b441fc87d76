"""A head that no library owns."""

"""Adding classes to object detectors."""

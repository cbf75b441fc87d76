"""Models of the ultralytics package."""

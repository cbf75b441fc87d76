"""Running a backbone on OpenVINO."""

"""Calibrated drift detection over a fleet."""

"""Metrics and the data audit."""

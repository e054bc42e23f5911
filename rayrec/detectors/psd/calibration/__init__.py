"""Thresholds from the data, and how the bar shares its light."""

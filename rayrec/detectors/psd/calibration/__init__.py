"""Pedestals, thresholds, and how the bar shares its light."""

"""The ways from light to a position."""

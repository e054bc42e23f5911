"""Follows a bar through a run: which readings to trust, and how the gains have moved since training."""

"""What training takes from its inputs, and what the finder learns from whole events."""

"""The ways to infer a missing wire."""

"""The `evaluate` task."""

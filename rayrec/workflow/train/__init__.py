"""The `train` task."""

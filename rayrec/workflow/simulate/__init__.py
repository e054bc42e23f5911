"""The `simulate` task."""

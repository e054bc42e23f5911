"""The chambers' side of the `evaluate` task."""

"""Job files: YAML to validated settings."""

"""What a job reads: pedestals, run tables, and each run's events and tracks."""

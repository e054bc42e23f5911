"""Each run's counts and verdict, and the monitoring report."""

"""What is counted in each run, and what that says of the chambers."""

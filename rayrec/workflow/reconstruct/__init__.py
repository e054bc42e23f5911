"""The `reconstruct` task, and the bookkeeping of its output."""

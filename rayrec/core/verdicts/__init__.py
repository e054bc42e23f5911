"""Whether a run is good, suspect or bad, for any detector."""

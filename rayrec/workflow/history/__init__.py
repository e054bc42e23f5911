"""What became of each submission, kept beside what it wrote."""

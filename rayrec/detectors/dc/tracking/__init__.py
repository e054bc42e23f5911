"""Finds tracks among clusters."""

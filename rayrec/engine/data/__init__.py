"""Pipelines on Ray Data."""

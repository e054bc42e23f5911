"""Tracks, clusters and hits, from tables and from HIPO banks."""

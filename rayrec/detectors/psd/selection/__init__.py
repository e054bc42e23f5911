"""Picks the events to train on."""

"""Pairs the DAQ's events with the tracker's."""

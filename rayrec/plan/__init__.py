"""Inputs and recipes to what must be done. Planning lists files, opens few, and writes none."""

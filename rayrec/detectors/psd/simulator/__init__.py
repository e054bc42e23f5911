"""Test beams on a bar or a plane of bars."""

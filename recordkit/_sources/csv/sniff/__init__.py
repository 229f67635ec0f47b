"""Finds out, from the two ends of a file, how it is written and which lines are data."""

"""Validate: parses raw values as their fields say, and finds the bad rows."""

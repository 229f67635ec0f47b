"""Writes a schema for files that have none."""

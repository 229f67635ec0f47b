"""Shuffles records, writes them as shards, and publishes the dataset."""

"""A dataset on disk: its manifest, statistics, shards and commit."""

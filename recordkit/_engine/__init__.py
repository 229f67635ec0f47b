"""What stages are built from and run on: tasks, streams, the sort and the pool."""

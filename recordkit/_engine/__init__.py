"""Runs steps on streams of rows: tasks, their reports, the sort and the pool of workers."""

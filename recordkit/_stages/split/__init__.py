"""Split: decides each record's split."""

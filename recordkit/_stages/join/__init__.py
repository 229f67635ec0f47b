"""Join: looks each row up in other tables."""

"""Check: raw values become typed columns and rejects."""

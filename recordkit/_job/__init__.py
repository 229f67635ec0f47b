"""What a conversion is asked to do: its options, and the keys by which rows are grouped and ordered."""

"""What a conversion is asked to do: its flags, the options that follow, and its keys."""

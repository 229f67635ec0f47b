"""What is known of each field's values."""

"""What the user declares: fields, types, roles and the choice of columns."""

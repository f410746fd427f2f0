"""Files and JSON to typed columns, and back."""

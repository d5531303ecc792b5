"""What a run keeps while it works."""

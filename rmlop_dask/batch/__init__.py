"""Many files, each repaired as a cloud of its own."""

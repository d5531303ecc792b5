"""From whatever holds points to a source of blocks."""

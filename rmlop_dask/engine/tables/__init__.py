"""The runs on tables: chunks of like rows, each worked on alone, and the results sent back to their rows."""

"""Arrays and data frames, in memory and in files."""

"""Files and stores. Knows no mathematics."""

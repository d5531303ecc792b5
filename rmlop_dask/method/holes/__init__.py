"""Finding holes, and shaping their fills."""

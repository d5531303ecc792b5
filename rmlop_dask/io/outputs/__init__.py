"""Results, and the places that they go to."""

"""A result written as the tiles that its input came in."""

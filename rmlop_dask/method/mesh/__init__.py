"""Triangles over an even sample of a surface, and the side that they face."""

"""Questions to a cloud, or to a finished result."""

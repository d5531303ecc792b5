"""The other tables and the pictures of the docs."""

"""The surface and the noise that most likely made the rows."""

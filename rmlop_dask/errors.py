"""The errors that users meet. Each message is one line that names the cause."""


class RmlopError(Exception):
    """The base of every error that this package raises on purpose."""


class InputError(RmlopError, ValueError):
    """The points, the holes or a setting cannot be used."""


class StoreError(RmlopError, OSError):
    """A result or its scratch data cannot be read or written."""

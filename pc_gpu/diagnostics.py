"""The package's warning."""


class PCWarning(UserWarning):
    """Something about the data or the graph that the user should know; the result is still valid."""

"""The one error type whose message is meant for the reader."""


class OwpaError(Exception):
    """A problem that the user can fix. The message is one line and names the cause."""

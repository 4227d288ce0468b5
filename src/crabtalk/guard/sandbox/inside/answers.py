"""What the daemon answers to the report of a change."""

GRANTED = b"y"
REFUSED = b"n"
DONE = b"d"
"""The daemon has made the change itself."""

"""The patterns in a provider's `models`."""

from collections.abc import Iterable
from fnmatch import fnmatchcase


def closest_patterns(model: str, listed: Iterable[str]) -> set[str]:
    """The longest of the patterns that fit the model. Plain names are passed over."""
    fitting = [entry for entry in listed if "*" in entry and fnmatchcase(model, entry)]
    longest = max(map(len, fitting), default=0)
    return {pattern for pattern in fitting if len(pattern) == longest}

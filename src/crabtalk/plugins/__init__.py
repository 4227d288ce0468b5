"""The built-in plug-ins, one to a folder. Each is named in the entry points in pyproject.toml."""

"""Undo: a journal of the files that each turn changed, and a trash that holds what they were."""

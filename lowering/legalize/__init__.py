"""Passes that XLA needs for right results or a finite compile time. None is ever skipped."""

"""An array, and what one operation on it does: it is recorded on a trace, or runs at once."""

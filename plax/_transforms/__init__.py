"""The transforms. Each traces a function to a tape, applies passes to that, and runs the result."""

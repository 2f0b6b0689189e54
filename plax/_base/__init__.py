"""What needs no array: options, tracebacks, and the loading of public names."""

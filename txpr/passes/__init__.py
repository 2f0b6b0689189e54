"""Functions from a tape to a tape. They know primitives only through the `Primitive` protocol."""

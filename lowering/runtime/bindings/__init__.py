"""jaxlib's bindings to XLA and MLIR. Nothing here knows of plax's devices or arrays."""

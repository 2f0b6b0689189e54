"""`jit`: trace a function once for each signature, compile it, and call it quickly."""

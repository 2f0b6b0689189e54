"""From a Python function over pytrees to a tape over flat arrays, and back."""

"""plax's own kernels for the CPU, which XLA calls on its threads. docs/kernels.md describes them.

A `kernel` on a tape has as its body the operations that it replaces. A planner reads that body and
writes a `Plan`, which is all that the C++ in `native/` knows of it.
"""

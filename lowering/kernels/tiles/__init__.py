"""The planner of `tiles`, the kernel for any run of elementwise operations and reductions.

`domain` and `products` say how each operation sees the kernel's stack of matrices. `formulas` turns
operations into `nodes`, `schedule` orders those and gives them slots, and `planner` writes it down.
"""

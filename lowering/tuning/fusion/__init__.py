"""Gathering operations into `tiles` kernels. `fuse` has the steps in order."""

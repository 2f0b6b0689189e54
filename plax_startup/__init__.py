"""What decides where a process gets its `jax`, and so has to run before plax is imported.

It lies outside `plax` because importing that loads NumPy and XLA, which `plax python` would do in
vain: it only starts another Python. Nothing here is public.
"""

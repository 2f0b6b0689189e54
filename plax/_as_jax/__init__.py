"""Running programs and libraries for JAX as they are.

There are two ways. `finder.py` serves the package `jax` from plax. `compiler.py` leaves JAX in
place, and compiles for it. `switch.py` has the public function for each.

Nothing else in plax imports this package, and a plain plax program never loads it.
"""

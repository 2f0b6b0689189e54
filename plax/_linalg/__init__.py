"""The factorisations and solvers on which `lax.linalg`, `numpy.linalg` and `scipy.linalg` stand."""
